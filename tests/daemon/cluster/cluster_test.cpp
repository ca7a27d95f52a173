#include <filesystem>
#include <future>
#include <list>

#include "client/cachectl/daemons/admin_client.hpp"
#include "common/base/text.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/redis_server.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

// The parameter is whether Redis is sharded over three servers. This bed is the first node.
class Cluster : public BedTest, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    Strings nodes;
    for (int index = 0; index < (GetParam() ? 3 : 1); ++index) {
      const Strings flags{"--cluster-enabled", GetParam() ? "yes" : "no", "--cluster-port",
                          std::to_string(free_port())};
      nodes.push_back(servers_.emplace_back(*this, flags, password_).node());
    }
    if (GetParam())
      servers_.front().command(Strings{"--cluster", "create"} + nodes + Strings{"--cluster-yes"});
    for (const RedisServer& server : servers_)
      wait_until("Redis is ready", [&] { return !contains(server.command({"get", "x"}), "CLUSTERDOWN"); });
    start_daemon(flags());
  }

  Strings flags() const {
    return cluster_flags(*this, servers_.front()) +
           Strings{"--cluster-password", write("password", password_ + "\n")};
  }

  // This is only for a node that has to give up on Redis, or on a reservation. Any call of it may fail.
  const Strings impatient_{"--cluster-timeout", "500ms"};

  TestBed& new_node(const Strings& more = {}) {
    nodes_.emplace_back().start_daemon(flags() + more);
    return nodes_.back();
  }

  std::string command(const Strings& words) const { return servers_.front().command(Strings{"-c"} + words); }

  void on_each_server(const Strings& words) const {
    for (const RedisServer& server : servers_) server.command(words);
  }

  Strings names(const std::string& pattern) const {
    Strings all;
    for (const RedisServer& server : servers_) {
      std::istringstream lines(server.command({"keys", pattern}));
      for (std::string name; std::getline(lines, name);) all.push_back(name);
    }
    return all;
  }

  void publish(const Request& request) const {
    const uint64_t published = figure("cluster_published");
    expect_served(request, Served::compiled);
    wait_for_uploads(*this);
    EXPECT_GT(figure("cluster_published"), published);
    wait_until("the reservation is dropped", [&] { return names("*:lease:*").empty(); });
  }

  static void wait_for_uploads(const TestBed& node) {
    AdminClient admin = must(AdminClient::connect({{Endpoint::Kind::named, node.socket()}}));
    wait_until("all is sent", [&] {
      return must(admin.call<v1::UploadsResponse>("Uploads", v1::UploadsRequest())).writes() == 0;
    });
  }

  // Compiles new kernels until one is published, as an impatient node may lose some.
  void expect_to_publish_again(int& value) const {
    const uint64_t published = figure("cluster_published");
    wait_until("an entry is published", [&] {
      if (is_up()) expect_served(numbered(++value), Served::compiled);
      return figure("cluster_published") > published;
    });
  }

  // Brings the end of a reservation near, without keeping its node from renewing it.
  void hasten(const std::string& reservation, int milliseconds) const {
    if (std::stoi(command({"pttl", reservation})) > milliseconds)
      command({"pexpire", reservation, std::to_string(milliseconds)});
  }

  void expect_on(const TestBed& node, const Request& request, Served served) const {
    const Compiled compiled = node.compile(request);
    EXPECT_EQ(compiled.served, served);
    expect_direct(request, compiled.output);
  }

  bool is_up() const { return json_report(cachectl_launch({"status"}))["cluster"]["up"]; }

  const std::string password_ = "open sesame";
  const std::string header_ = write("include/value.h", define_value(1));
  const Request including_ =
      request_for("private_name.cu", value_kernel("#include <value.h>"), {"-Iinclude"});
  std::list<RedisServer> servers_;
  std::list<TestBed> nodes_;
};

INSTANTIATE_TEST_SUITE_P(Redis, Cluster, ::testing::Bool(),
                         [](const auto& kind) { return kind.param ? "ThreeNodes" : "Alone"; });

TEST_P(Cluster, ServesAnEmptyNodeWhichCompilesOnlyForAChangedHeader) {
  for (int value = 0; value < 4; ++value) publish(numbered(value));
  publish(including_);
  const TestBed& second = new_node();
  for (int value = 0; value < 4; ++value) expect_on(second, numbered(value), Served::hit);
  expect_on(second, including_, Served::hit);
  EXPECT_EQ(second.figure("compiles"), 0U);
  EXPECT_EQ(second.figure("entries"), 5U);
  write("include/value.h", define_value(2));
  expect_on(second, including_, Served::compiled);
}

TEST_P(Cluster, ShowsACallerItsOwnPathsAndNotThoseOfWhoeverCompiled) {
  const auto in_folder = [&](const std::string& folder) {
    write(folder + "/include/value.h", define_value(1) + "#warning look\n");
    return request_for(path(folder + "/k.cu"), value_kernel("#include <value.h>"),
                       {"-I" + path(folder + "/include")});
  };
  publish(in_folder("secret"));
  const TestBed& node = new_node();
  expect_on(node, in_folder("own"), Served::hit);
  const std::string key = json_report(node.cachectl_launch({"list"}))["entries"][0]["key"];
  const std::string shown = json_report(node.cachectl_launch({"show", key})).dump();
  EXPECT_THAT(shown, ::testing::AllOf(HasSubstr(path("own/k.cu")), Not(HasSubstr("secret"))));
}

TEST_P(Cluster, CompilesOnceForEightNodesAndOutlivesTheReservationsHolder) {
  restart_daemon(flags() + Strings{"--stall-timeout", "1h"});
  for (int index = 1; index < 8; ++index) new_node();
  for (const bool holder_dies : {false, true}) {
    write("include/value.h", define_value(holder_dies ? 2 : 3));
    wait_until("nothing is reserved", [&] { return names("*:lease:*").empty(); });
    SteppedRequest holder(socket(), including_);
    holder.run_until_fetch("value.h");
    const std::string reservation = names("*:lease:*").at(0);
    std::vector<std::future<Compiled>> others;
    for (const TestBed& node : nodes_)
      others.push_back(std::async(std::launch::async, [&] { return node.compile(including_); }));
    for (int renewals = 0; renewals < 2; ++renewals) {
      const std::string value = command({"get", reservation});
      wait_until("the reservation is renewed", [&] { return command({"get", reservation}) != value; });
    }
    EXPECT_EQ(others.back().wait_for(std::chrono::seconds(0)), std::future_status::timeout);
    if (holder_dies) {
      stop_daemon(SIGKILL);
      hasten(reservation, 1);
    } else {
      must(holder.finish());
    }
    for (auto& other : others) EXPECT_TRUE(other.get().output.cubin == direct(including_).cubin);
    uint64_t compiles = 0;
    for (const TestBed& node : nodes_) compiles += node.figure("compiles");
    EXPECT_EQ(compiles, holder_dies ? 1U : 0U);
  }
}

TEST_P(Cluster, CompilesOnceWhenEightNodesRace) {
  for (int index = 0; index < 8; ++index) new_node();
  std::vector<std::future<Compiled>> racers;
  for (const TestBed& node : nodes_)
    racers.push_back(std::async(std::launch::async, [&] { return node.compile(including_); }));
  const std::string expected = direct(including_).cubin;
  for (auto& racer : racers) EXPECT_TRUE(racer.get().output.cubin == expected);
  uint64_t compiles = 0;
  for (const TestBed& node : nodes_) compiles += node.figure("compiles");
  EXPECT_EQ(compiles, 1U);
}

TEST_P(Cluster, IsNotKeptWaitingByAnotherNodesSuspendedProgram) {
  restart_daemon(flags() + Strings{"--stall-timeout", "100ms"});
  SteppedRequest suspended(socket(), including_);
  suspended.run_until_fetch("value.h");
  ASSERT_EQ(names("*:lease:*").size(), 1U);
  const std::string reservation = names("*:lease:*").front();
  wait_until("the reservation has ended", [&] {
    hasten(reservation, 1500);
    return names("*:lease:*").empty();
  });
  expect_on(new_node(), including_, Served::compiled);
}

TEST_P(Cluster, ThatAnswersPingsButTakesNoWritesIsLeftAloneUntilItDoes) {
  restart_daemon(flags() + impatient_);
  const RedisServer& slow = servers_.back();
  slow.command({"client", "pause", "600000", "write"});
  int value = 0;
  wait_until("the write of a probe is held", [&] {
    if (is_up()) expect_served(numbered(++value), Served::compiled);
    return ::testing::Value(slow.command({"client", "list"}),
                            ::testing::ContainsRegex("flags=b[^\n]*cmd=hdel"));
  });
  EXPECT_FALSE(is_up());
  slow.command({"client", "unpause"});
  expect_to_publish_again(value);
}

TEST_P(Cluster, IsOnlyReadByAReadOnlyNodeAndNotAtAllUnderAnotherKey) {
  publish(numbered(1));
  const TestBed& reader = new_node({"--cluster-read-only"});
  expect_on(reader, numbered(1), Served::hit);
  expect_on(reader, numbered(2), Served::compiled);
  publish(numbered(2));
  expect_on(new_node({"--cluster-key", write("other.key", std::string(32, 'o'))}), numbered(1),
            Served::compiled);
}

TEST_P(Cluster, CountsForgedSwappedTruncatedAndForeignValuesAsMisses) {
  publish(numbered(0));
  const std::string other = names("*:entry:*").at(0);
  const std::string others_bytes = command({"--no-raw", "get", other});
  publish(including_);
  std::string name;
  for (const std::string& one : names("*:entry:*")) name = one == other ? name : one;
  const TestBed& stranger = new_node({"--cluster-key", write("other.key", std::string(32, 'o'))});
  stranger.compile(including_);
  stranger.wait_for_figure("cluster_published", 1);
  std::string foreign;
  for (const std::string& one : names("*:entry:*")) foreign = one == other || one == name ? foreign : one;
  const std::string foreign_bytes = command({"--no-raw", "get", foreign});
  const std::vector<Strings> faults{
      {"--quoted-input", "set", name, foreign_bytes},
      {"eval", "redis.call('set', KEYS[1], redis.call('getrange', KEYS[1], 0, -2))", "1", name},
      {"setrange", name, "100", "flipped"},
      {"--quoted-input", "set", name, others_bytes},
      {"set", name, "forged"},
      {"eval", "redis.call('del', KEYS[1]) redis.call('lpush', KEYS[1], 'x')", "1", name}};
  for (const Strings& fault : faults) {
    ASSERT_EQ(cachectl({"purge", "--all"}).status, 0);
    const uint64_t rejected = figure("cluster_rejected");
    command(fault);
    publish(including_);
    EXPECT_GT(figure("cluster_rejected"), rejected) << fault[0];
  }
}

TEST_P(Cluster, RefusesAListOfAbsurdLength) {
  publish(numbered(1));
  command({"eval", "for field = 1, 140000 do redis.call('hset', KEYS[1], field, '') end", "1",
           names("*:lists:*").at(0)});
  const TestBed& node = new_node();
  expect_on(node, numbered(1), Served::compiled);
  EXPECT_EQ(node.figure("cluster_rejected"), 0U);
  EXPECT_GT(node.figure("cluster_errors"), 0U);
}

TEST_P(Cluster, IsNotKeptWaitingByAForgedReservation) {
  SteppedRequest holder(socket(), including_);
  holder.run_until_fetch("value.h");
  const std::string reservation = names("*:lease:*").at(0);
  stop_daemon(SIGKILL);
  command({"persist", reservation});
  expect_on(new_node(impatient_), including_, Served::compiled);
  on_each_server({"flushall"});
  command({"set", reservation, "forged"});
  expect_on(new_node(), including_, Served::compiled);
}

TEST_P(Cluster, ThatIsFrozenDeadFlushedOrFullCostsNoRequestAndIsUsedAgain) {
  publish(numbered(0));
  int value = 0;
  for (const int signal : {SIGSTOP, SIGKILL}) {
    restart_daemon(flags() + (signal == SIGSTOP ? impatient_ : Strings()));
    for (RedisServer& server : servers_) server.process().signal(signal);
    expect_served(numbered(0), Served::hit);
    expect_served(numbered(++value), Served::compiled);
    EXPECT_FALSE(is_up());
    const uint64_t errors = figure("cluster_errors");
    const uint64_t skipped = figure("cluster_skipped");
    expect_served(numbered(++value), Served::compiled);
    EXPECT_EQ(figure("cluster_errors"), errors);
    wait_until("the lost entry is counted", [&] { return figure("cluster_skipped") > skipped; });
    EXPECT_EQ(cachectl({"doctor"}).status, 1);

    for (RedisServer& server : servers_)
      signal == SIGSTOP ? server.process().signal(SIGCONT) : (server.stop(), server.start());
    for (const RedisServer& server : servers_)
      wait_until("Redis is ready", [&] { return !contains(server.command({"get", "x"}), "CLUSTERDOWN"); });
    wait_until("the cluster is back", [&] { return is_up(); });
    signal == SIGSTOP ? expect_to_publish_again(value) : publish(numbered(++value));
  }
  on_each_server({"flushall"});
  expect_on(new_node(), numbered(value), Served::compiled);
  on_each_server({"config", "set", "maxmemory", "1"});
  expect_served(numbered(++value), Served::compiled);
  wait_until("the refusal is logged", [&] { return contains(daemon().err(), "OOM"); });
  EXPECT_THAT(cachectl({"doctor"}).out, HasSubstr("allkeys-lru"));
  on_each_server({"config", "set", "maxmemory", "0"});
  publish(numbered(++value));
  EXPECT_EQ(cachectl({"doctor"}).status, 0);
}

TEST_P(Cluster, IsPurgedOnlyOnRequestAndAPurgeSaysSo) {
  for (const int value : {1, 2, 3}) publish(numbered(value));
  const std::string key = compile(numbered(1)).key->hex();
  EXPECT_THAT(cachectl({"purge", key}).out, HasSubstr("the cluster still holds 1 of them"));
  expect_served(numbered(1), Served::hit);
  EXPECT_EQ(json_report(cachectl_launch({"purge", key, "--cluster"}))["removed_from_cluster"], 1);
  publish(numbered(1));
  const TestBed& empty = new_node();
  for (const Strings& flags : {Strings{"--dry-run"}, Strings()})
    EXPECT_EQ(json_report(empty.cachectl_launch(Strings{"purge", "--all", "--cluster"} +
                                                flags))["removed_from_cluster"],
              3);
  EXPECT_THAT(names("*"), ::testing::IsEmpty());
}

TEST_P(Cluster, LetsAllExpireUnlessItIsUsed) {
  publish(numbered(1));
  const Strings all = names("*");
  for (const std::string& name : all) {
    EXPECT_GT(std::stoi(command({"ttl", name})), 29 * 24 * 3600);
    command({"expire", name, "1000"});
  }
  const TestBed& node = new_node();
  expect_on(node, numbered(1), Served::hit);
  wait_for_uploads(node);
  for (const std::string& name : all) EXPECT_GT(std::stoi(command({"ttl", name})), 1000);
  EXPECT_EQ(node.figure("cluster_published"), 0U);
}

TEST_P(Cluster, ThatHasFailedToSaveIsStillRead) {
  publish(numbered(1));
  for (const RedisServer& server : servers_) {
    std::filesystem::create_directories(path("redis-" + server.node() + "/dump.rdb/in-the-way"));
    server.command({"config", "set", "save", "3600 1"});
    server.command({"bgsave"});
    wait_until("PING is refused", [&] { return contains(server.command({"ping"}), "MISCONF"); });
  }
  const TestBed& node = new_node();
  expect_on(node, numbered(1), Served::hit);
  EXPECT_THAT(node.cachectl({"doctor"}).out, HasSubstr("writing: MISCONF"));
  wait_for_uploads(node);
  EXPECT_EQ(node.figure("cluster_unsent"), 0U);
}

TEST(ClusterUrl, WithASchemeOfNoBackEndIsRefusedAndNotRepeated) {
  const TestBed node;
  const Finished checked =
      run(node.daemon_launch({"--check", "--cluster", "http://:sesame@127.0.0.1", "--cluster-key",
                              node.write("key", std::string(32, 'k'))}));
  EXPECT_EQ(checked.status, 1);
  EXPECT_THAT(checked.err, HasSubstr("must start with one of these: redis:// rediss://"));
  EXPECT_THAT(checked.err, Not(HasSubstr("sesame")));
}

// cachectl refuses this combination, but another client may send it.
TEST_P(Cluster, LosesOnlyTheNamedEntriesToAPurgeOfKeysAndAll) {
  for (const int value : {1, 2}) publish(numbered(value));
  v1::PurgeRequest request;
  request.add_keys(compile(numbered(1)).key->hex());
  request.set_all(true);
  request.set_cluster(true);
  AdminClient admin = must(AdminClient::connect({{Endpoint::Kind::named, socket()}}));
  EXPECT_EQ(must(admin.call<v1::PurgeResponse>("Purge", request)).removed_from_cluster(), 1U);
}

TEST_P(Cluster, LearnsNothingOfTheSourceAndSecretsStayOutOfSight) {
  publish(including_);
  const std::string key = compile(including_).key->hex();
  for (const std::string& name : names("*")) {
    const std::string held = name + command({contains(name, ":lists:") ? "hgetall" : "get", name});
    for (const std::string& clue :
         {key.substr(0, 16), std::string("private_name"), std::string("value.h"), std::string(".nv.info")})
      EXPECT_FALSE(contains(held, clue)) << clue;
  }
  TestBed& refused = new_node({"--cluster-password", write("wrong", "wrong secret")});
  expect_on(refused, including_, Served::compiled);
  const std::string shown =
      refused.daemon().err() + refused.cachectl({"doctor"}).out + daemon().err() + cachectl({"status"}).out;
  EXPECT_THAT(shown, HasSubstr("the password was refused"));
  for (const char* secret : {"sesame", "wrong secret", "kkkkkkkk"})
    EXPECT_THAT(shown, Not(HasSubstr(secret)));
  const Finished inline_password = run(daemon_launch(
      flags() + Strings{"--socket", path("s"), "--cluster", "redis://:sesame@" + servers_.front().node()}));
  EXPECT_THAT(inline_password.err,
              ::testing::AllOf(HasSubstr("must not have a password"), Not(HasSubstr("sesame"))));
}

}  // namespace
}  // namespace kcache::testing
