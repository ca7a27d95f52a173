#include <future>

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

// The benchmark measures how soon a cancelled call returns. These compiles never end, so a call that ignored
// the cancellation would not return at all.
class Cancelling : public LibraryTest {
 protected:
  static api::Source endless() {
    Request request = endless_request();
    api::Source made("endless.cu", nvrtc_input(request).source.text);
    for (const Header& header : nvrtc_input(request).header_sets.at(0)->headers)
      made.header(header.name, header.text);
    return made.arch("sm_90");
  }

  api::Client cancellable(bool fallback = false) {
    api::Options settings = options(fallback);
    settings.should_cancel = [this] { return must_cancel_.load(); };
    return api::Client(settings);
  }

  std::atomic<bool> must_cancel_ = false;
};

TEST_F(Cancelling, EndsEachKindOfWaitAndItsCompileAndLeavesTheClientUsable) {
  const api::Client client = cancellable(true);
  const std::function<void()> calls[] = {
      [&] { client.compile(endless()); },
      [&] { client.compile_all({endless()}).at(0).check(); },
      [&] { client.start(endless()).get(); },
      [&] { client.program("endless", endless); },
      [&] { client.link(api::Link().arch("sm_90").add(endless())); },
      [&] { client.start_link(api::Link().arch("sm_90").add(endless())).get(); }};
  for (const auto& call : calls) {
    must_cancel_ = false;
    auto waiting = std::async(std::launch::async, [&] { return error_of(KCACHE_CANCELLED, call); });
    wait_for_figure("running", 1);
    must_cancel_ = true;
    EXPECT_EQ(waiting.get(), "the request was cancelled");
    wait_for_figure("running", 0);
  }
  must_cancel_ = false;
  EXPECT_EQ(client.compile(source(1)).served(), Served::compiled);
}

TEST_F(Cancelling, OnePendingWakesItsWaiterAndLeavesTheOthers) {
  restart_daemon({"--workers", "1"});
  const api::Pending first = client_.start(endless());
  wait_for_figure("running", 1);
  const api::Pending second = client_.start(source(1));
  EXPECT_FALSE(first.wait_for(std::chrono::milliseconds(30)));
  auto waiting = std::async(std::launch::async, [&] { error_of(KCACHE_CANCELLED, [&] { first.get(); }); });
  first.cancel();
  waiting.get();
  EXPECT_TRUE(first.ready());
  EXPECT_TRUE(second.wait_for(std::chrono::milliseconds::max()));
  second.cancel();
  expect_code(second.get(), 1);
}

TEST_F(Cancelling, AWaitForAFrozenDaemonDoesNotFallBack) {
  const api::Client client = cancellable(true);
  client.compile(source(1));
  daemon().signal(SIGSTOP);
  must_cancel_ = true;
  error_of(KCACHE_CANCELLED, [&] { client.compile(source(2)); });
  error_of(KCACHE_CANCELLED, [&] { client.stats(); });
  daemon().signal(SIGCONT);
  must_cancel_ = false;
  EXPECT_EQ(client.compile(source(1)).served(), Served::hit);
}

TEST_F(Cancelling, APendingThatFallsBackIsReadyOnlyWhenItHasBeenCompiled) {
  stop_daemon(SIGKILL);
  const uint64_t before = api::counters().local;
  const api::Pending pending = api::Client(options(true)).start(source(1));
  wait_until("it is ready", [&] { return pending.ready(); });
  EXPECT_EQ(api::counters().local, before + 1);
  expect_code(pending.get(), 1);
}

TEST_F(Cancelling, ACompileInProcessIsLeftRunningAndTheProcessStillExitsCleanly) {
  stop_daemon(SIGKILL);
  const Finished finished = run(launch(Strings{built("library-user"), "leave", sample("cub_reduce.cu")}));
  EXPECT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(finished.out, "the request was cancelled\n");
}

TEST_F(Cancelling, StartWaitsWhenTooManyAreUnderWay) {
  const api::Client client = cancellable();
  const api::Source never_ending = endless();
  std::vector<api::Pending> started;
  for (int count = 0; count < 4096; ++count) started.push_back(client.start(never_ending));
  must_cancel_ = true;
  error_of(KCACHE_CANCELLED, [&] { client.start(source(1)); });
  must_cancel_ = false;
  for (const api::Pending& pending : started) pending.cancel();
  expect_code(client.start(source(1)).get(), 1);
}

}  // namespace
}  // namespace kcache::lib_tests
