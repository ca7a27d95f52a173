#include <future>
#include <list>

#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

// This bed is the busy node. Like each other node, it has one worker.
class ClusterTakeover : public BedTest {
 protected:
  void SetUp() override {
    start_daemon(flags());
    occupy(*this);
  }

  Strings flags() const {
    return cluster_flags(*this, server_) + Strings{"--workers", "1", "--stall-timeout", "1h"};
  }

  TestBed& new_node(const Strings& more = {}) {
    nodes_.emplace_back().start_daemon(flags() + more);
    return nodes_.back();
  }

  Request including(const std::string& name) const {
    return request_for(name + ".cu", value_kernel("// " + name + "\n#include <value.h>"),
                       {"-I" + path("include")});
  }

  // Keeps the node's worker until the request is removed from `occupants_`.
  void occupy(const TestBed& node) {
    const Request request = including("occupant" + std::to_string(occupants_.size()));
    occupants_.emplace_back(node.socket(), request).run_until_fetch("value.h");
  }

  std::future<Compiled>& ask(const TestBed& node, const Request& request) {
    return answers_.emplace_back(
        std::async(std::launch::async, [&node, request] { return node.compile(request); }));
  }

  void expect_answer(std::future<Compiled>& answer, const Request& request, Served served) const {
    wait_until("the request is answered",
               [&] { return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready; });
    const Compiled compiled = answer.get();
    EXPECT_EQ(compiled.served, served);
    expect_direct(request, compiled.output);
  }

  size_t count_of(const std::string& kind) const {
    return std::stoul(server_.command({"eval", "return #redis.call('keys', '*:" + kind + ":*')", "0"}));
  }

  const std::string header_ = write("include/value.h", define_value(1));
  const RedisServer server_{*this};
  std::list<TestBed> nodes_;
  std::list<std::future<Compiled>> answers_;
  // These go first at the end of a test, so that every other request can finish.
  std::list<SteppedRequest> occupants_;
};

TEST_F(ClusterTakeover, LetsAnIdleNodeCompileWhatIsQueuedOnABusyOneForAllWhoWait) {
  const Request request = numbered(1);
  const TestBed& also_busy = new_node();
  occupy(also_busy);
  auto& queued = ask(*this, request);
  wait_for_figure("queued", 1);
  auto& waiting = ask(also_busy, request);
  const uint64_t looks = server_.figure("cmdstat_get:calls=");
  wait_until("the second node has waited", [&] { return server_.figure("cmdstat_get:calls=") > looks + 20; });

  expect_answer(ask(new_node({"--cluster-read-only"}), request), request, Served::compiled);
  expect_answer(ask(new_node(), request), request, Served::compiled);
  expect_answer(waiting, request, Served::hit);
  EXPECT_EQ(figure("queued"), 1U);
  occupants_.clear();
  expect_answer(queued, request, Served::compiled);
}

TEST_F(ClusterTakeover, LeavesTheReservationWithTheNodeThatTookIt) {
  const Request request = including("wanted");
  auto& queued = ask(*this, request);
  wait_until("the reservation is offered", [&] { return count_of("offer") == 1; });
  SteppedRequest successor(new_node().socket(), request);
  successor.run_until_fetch("value.h");

  occupants_.clear();
  expect_answer(queued, request, Served::compiled);
  // A daemon finishes its writes before it stops.
  stop_daemon(SIGTERM);
  EXPECT_EQ(count_of("lease"), 1U);
  must(successor.finish());
}

TEST_F(ClusterTakeover, IsNoLongerOfferedOnceTheCompileHasStarted) {
  const Request request = including("wanted");
  SteppedRequest holder(socket(), request);
  auto started = std::async(std::launch::async, [&] { holder.run_until_fetch("value.h"); });
  // This goes before `started`, also if the wait throws.
  auto occupants = std::move(occupants_);
  wait_until("the reservation is offered", [&] { return count_of("offer") == 1; });
  occupants.clear();
  started.get();
  wait_until("the offer is withdrawn", [&] { return count_of("offer") == 0; });

  auto& waiting = ask(new_node(), request);
  const uint64_t looks = server_.figure("cmdstat_get:calls=");
  wait_until("the idle node has looked for an offer",
             [&] { return server_.figure("cmdstat_get:calls=") > looks + 30; });
  must(holder.finish());
  expect_answer(waiting, request, Served::hit);
}

}  // namespace
}  // namespace kcache::testing
