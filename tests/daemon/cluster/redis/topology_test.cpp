#include <future>

#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

// Changes a Redis Cluster while two nodes use it. This bed compiles one new kernel after another. The reader
// empties its store again and again, and asks for the kernels that were stored at the start.
class ClusterUnderLoad : public BedTest {
 protected:
  static constexpr int stored_at_start = 12;

  void SetUp() override {
    start_daemon(flags());
    // The reader publishes nothing, so it cannot put back an entry that Redis has lost.
    reader_.start_daemon(flags() + Strings{"--cluster-read-only"});
    while (cubins_.size() < stored_at_start) compile_next();
    wait_for_figure("cluster_published", stored_at_start);
  }

  void TearDown() override { stop_load(); }

  Strings flags() { return cluster_flags(*this, shards_[0]); }

  void compile_next() {
    const Request request = numbered(static_cast<int>(cubins_.size()));
    cubins_.push_back(direct(request).cubin);
    EXPECT_TRUE(compile(request).output.cubin == cubins_.back());
  }

  // It returns when both nodes are at work. A request that fails makes stop_load() throw.
  void start_load() {
    load_.push_back(std::async(std::launch::async, [this, expected = cubins_] {
      while (!is_stopping_) {
        EXPECT_EQ(reader_.cachectl({"purge", "--all"}).status, 0);
        for (int value = 0; value < stored_at_start; ++value)
          EXPECT_TRUE(reader_.compile(numbered(value)).output.cubin == expected[value]);
      }
    }));
    load_.push_back(std::async(std::launch::async, [this] {
      while (!is_stopping_) compile_next();
    }));
    wait_for_sharing();
  }

  void stop_load() {
    is_stopping_ = true;
    for (auto& thread : std::exchange(load_, {})) thread.get();
  }

  void wait_for_sharing() {
    const uint64_t published = figure("cluster_published");
    const uint64_t hits = reader_.figure("cluster_hits");
    wait_until("entries are published", [&] { return figure("cluster_published") > published + 1; });
    wait_until("entries are read", [&] { return reader_.figure("cluster_hits") > hits + stored_at_start; });
  }

  void expect_hits_on_reader(size_t count) {
    ASSERT_EQ(reader_.cachectl({"purge", "--all"}).status, 0);
    for (size_t value = 0; value < count; ++value) {
      const Compiled compiled = reader_.compile(numbered(static_cast<int>(value)));
      EXPECT_EQ(compiled.served, Served::hit) << value;
      EXPECT_TRUE(compiled.output.cubin == cubins_[value]) << value;
    }
  }

  ShardedRedis shards_{*this, {{}, {}, {}}};
  TestBed reader_;
  // These are what plain NVRTC gives for each kernel so far. Only the compiling thread uses them during the
  // load.
  Strings cubins_;
  std::atomic<bool> is_stopping_ = false;
  std::vector<std::future<void>> load_;
};

TEST_F(ClusterUnderLoad, IsReshardedWithoutOneErrorOrMiss) {
  start_load();
  const uint64_t moved_before = shards_.figure("errorstat_MOVED:count=");
  const uint64_t reads_before = shards_.figure("cmdstat_cluster|slots:calls=");
  shards_[0].command({"--cluster", "reshard", shards_[0].node(), "--cluster-yes", "--cluster-slots", "2000",
                      "--cluster-from", shards_[0].command({"cluster", "myid"}), "--cluster-to",
                      shards_[1].command({"cluster", "myid"})});
  ASSERT_THAT(shards_[0].command({"cluster", "nodes"}), HasSubstr(" connected 2000-5460"));
  wait_for_sharing();
  stop_load();
  EXPECT_GT(shards_.figure("errorstat_MOVED:count="), moved_before);
  EXPECT_GT(shards_.figure("cmdstat_cluster|slots:calls="), reads_before);

  wait_for_figure("cluster_published", cubins_.size());
  expect_hits_on_reader(cubins_.size());
  EXPECT_EQ(reader_.figure("compiles"), 0U);
  EXPECT_EQ(figure("cluster_errors") + reader_.figure("cluster_errors"), 0U);
}

// The primary that dies is the one that the nodes are configured with.
TEST_F(ClusterUnderLoad, FailsOverWithoutAFailedRequestOrALostEntry) {
  RedisServer& replica = shards_.add_replica_of(shards_[0]);
  start_load();
  shards_[0].stop();
  const auto set_patience = [&](const char* milliseconds) {
    for (const RedisServer* server : {&shards_[1], &shards_[2], &replica})
      server->command({"config", "set", "cluster-node-timeout", milliseconds});
  };
  set_patience("1000");
  wait_until("the replica is elected", [&] {
    return contains(replica.command({"info", "replication"}), "role:master");
  });
  set_patience("60000");
  wait_for_sharing();
  stop_load();
  EXPECT_GT(reader_.figure("cluster_errors"), 0U);

  expect_hits_on_reader(stored_at_start);
}

TEST(ClusterConnections, OfANodeWithoutMissesAreClosedAndOpenedAgainForTheNextOne) {
  TestBed node;
  const RedisServer server(node);
  node.start_daemon(cluster_flags(node, server));
  node.compile(numbered(1));
  wait_until("only redis-cli is connected", [&] { return server.figure("connected_clients:") == 1; });
  node.compile(numbered(2));
  node.wait_for_figure("cluster_published", 2);
  EXPECT_EQ(node.figure("cluster_errors"), 0U);
}

TEST(ClusterPurge, FailsAndNamesTheCommandIfTheServersCannotBeListed) {
  TestBed node;
  ShardedRedis shards(node, {{}, {}, {}});
  node.start_daemon(cluster_flags(node, shards[0]));
  ASSERT_EQ(shards[0].command({"acl", "setuser", "default", "-cluster|slots"}), "OK");
  const Finished refused = node.cachectl({"purge", "--all", "--cluster"});
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("refuses CLUSTER SLOTS"));

  ASSERT_EQ(shards[0].command({"acl", "setuser", "default", "+cluster|slots"}), "OK");
  EXPECT_EQ(node.cachectl({"purge", "--all", "--cluster"}).status, 0);
}

TEST(ClusterPurge, OfASingleServerNeedsNoRightToListServers) {
  TestBed node;
  const RedisServer server(node);
  ASSERT_EQ(server.command({"acl", "setuser", "default", "-cluster"}), "OK");
  node.start_daemon(cluster_flags(node, server));
  node.compile(numbered(1));
  node.wait_for_figure("cluster_published", 1);
  EXPECT_THAT(node.cachectl({"purge", "--all", "--cluster"}).out, HasSubstr("and 1 from the cluster"));
}

}  // namespace
}  // namespace kcache::testing
