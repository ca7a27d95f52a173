#include <sys/mount.h>

#include <future>

#include "daemon/cluster/redis/redis.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

class RedisRouting : public ::testing::Test, public Scratch {
 protected:
  Redis& connect(const std::string& url) {
    client_ = std::make_unique<Redis>(must(RedisAddress::parse(url)), std::chrono::seconds(30));
    must(client_->probe());
    return *client_;
  }

  // Returns keys in different slots, all of which the first of up to three primaries has.
  static Strings keys_of_first_primary(size_t count) {
    std::map<uint16_t, std::string> by_slot;
    for (int number = 0; by_slot.size() < count; ++number) {
      const std::string key = "key" + std::to_string(number);
      if (slot_of(key) < slot_count / 3) by_slot[slot_of(key)] = key;
    }
    Strings keys;
    for (const auto& [slot, key] : by_slot) keys.push_back(key);
    return keys;
  }

  static void begin_move(const std::string& slot, const RedisServer& from, const RedisServer& to) {
    ASSERT_EQ(to.command({"cluster", "setslot", slot, "importing", from.command({"cluster", "myid"})}), "OK");
    ASSERT_EQ(from.command({"cluster", "setslot", slot, "migrating", to.command({"cluster", "myid"})}), "OK");
  }

  static void move_empty_slot(const std::string& key, const RedisServer& from, const RedisServer& to) {
    const std::string slot = std::to_string(slot_of(key));
    begin_move(slot, from, to);
    const Strings assign{"cluster", "setslot", slot, "node", to.command({"cluster", "myid"})};
    for (const RedisServer* server : {&to, &from}) ASSERT_EQ(server->command(assign), "OK");
  }

 private:
  std::unique_ptr<Redis> client_;
};

TEST_F(RedisRouting, LearnsAllSlotsFromOneMoveButReadsThemAtMostOnceASecond) {
  ShardedRedis shards(*this, {{}, {}});
  Redis& redis = connect(shards[0].url());
  const Strings keys = keys_of_first_primary(20);
  const Strings together(keys.begin(), keys.begin() + 10);
  for (const std::string& key : together) move_empty_slot(key, shards[0], shards[1]);
  for (const std::string& key : together) must(redis.call({"SET", key, "value"}));
  EXPECT_EQ(shards.figure("errorstat_MOVED:count="), 1U);

  const uint64_t reads_before = shards.figure("cmdstat_cluster|slots:calls=");
  const TimePoint start = SteadyClock().now();
  for (const std::string& key : Strings(keys.begin() + 10, keys.end())) {
    move_empty_slot(key, shards[0], shards[1]);
    for (int time = 0; time < 2; ++time) must(redis.call({"SET", key, "value"}));
  }
  const uint64_t intervals = (SteadyClock().now() - start) / shortest_refresh_interval;
  EXPECT_LE(shards.figure("cmdstat_cluster|slots:calls=") - reads_before, intervals + 1);
  EXPECT_EQ(shards.figure("errorstat_MOVED:count="), 11U);
  EXPECT_EQ(shards[1].command({"dbsize"}), "20");
}

TEST_F(RedisRouting, SendsEachServerItsShareOfABatchAtOnceAndMatchesTheReplies) {
  ShardedRedis shards(*this, {{}, {}, {}});
  Redis& redis = connect(shards[0].url());
  Strings keys;
  for (int number = 0; number < 300; ++number) keys.push_back("key" + std::to_string(number));
  std::vector<Redis::Command> writes;
  std::vector<Redis::Command> reads;
  for (const std::string& key : keys) {
    writes.push_back({"SET", key, key});
    reads.push_back({"GET", key});
  }
  const uint64_t before = shards.figure("total_reads_processed:");
  // The client knows of only one server at first, so most of the writes are redirected.
  Strings replies(keys.size());
  for (const auto& commands : {writes, reads}) {
    redis.call_all(commands, [&](size_t index, const Result<RedisReply>& reply) {
      replies[index] += reply ? reply->text.value_or("nil") : reply.error().message;
    });
  }
  for (size_t index = 0; index < keys.size(); ++index) EXPECT_EQ(replies[index], "OK" + keys[index]);
  EXPECT_LT(shards.figure("total_reads_processed:") - before, 60U);
}

TEST_F(RedisRouting, AsksAndTriesAgainWhileASlotIsHalfMoved) {
  ShardedRedis shards(*this, {{}, {}});
  Redis& redis = connect(shards[0].url());
  // The braces put the second key into the slot of the first.
  const std::string early = keys_of_first_primary(1).front();
  const std::string late = "{" + early + "}late";
  shards[0].command({"mset", early, "1", late, "2"});
  begin_move(std::to_string(slot_of(early)), shards[0], shards[1]);
  const auto migrate = [&](const std::string& key) {
    return shards[0].command({"migrate", shards[1].place().host, shards[1].place().port, key, "0", "30000"});
  };
  ASSERT_EQ(migrate(early), "OK");
  for (int time = 0; time < 2; ++time) EXPECT_EQ(must(redis.call({"GET", early})).text, "1");
  EXPECT_EQ(shards[0].figure("errorstat_ASK:count="), 2U) << "the slot has not moved yet";
  EXPECT_EQ(shards.figure("errorstat_MOVED:count="), 0U);

  auto both = std::async(std::launch::async, [&] { return redis.call({"EXISTS", early, late}); });
  wait_until("the call is put off", [&] { return shards[0].figure("errorstat_TRYAGAIN:count=") > 0; });
  ASSERT_EQ(migrate(late), "OK");
  EXPECT_EQ(must(both.get()).text, "2");
}

TEST_F(RedisRouting, FindsTheSuccessorOfADeadPrimaryWithinTheCall) {
  ShardedRedis shards(*this, {{}, {}});
  const std::string key = keys_of_first_primary(1).front();
  shards[0].command({"set", key, "kept"});
  const RedisServer& replica = shards.add_replica_of(shards[0]);
  Redis& redis = connect(shards[0].url());
  shards[0].stop();
  ASSERT_EQ(replica.command({"cluster", "failover", "takeover"}), "OK");
  wait_until("the other primary knows", [&] {
    return !contains(shards[1].command({"get", key}), shards[0].node());
  });
  wait_until("the successor serves", [&] { return replica.command({"get", key}) == "kept"; });
  EXPECT_EQ(must(redis.call({"GET", key})).text, "kept");
  EXPECT_TRUE(redis.probe()) << "the configured server is not needed any more";
}

TEST_F(RedisRouting, TakesShardsThatAreDownForUnreachable) {
  const RedisServer without_slots(
      *this, {"--cluster-enabled", "yes", "--cluster-port", std::to_string(free_port())});
  const auto reply = connect(without_slots.url()).call({"GET", "key"});
  ASSERT_FALSE(reply);
  EXPECT_EQ(reply.error().code, ErrorCode::unreachable);
  EXPECT_THAT(reply.error().message, HasSubstr("CLUSTERDOWN"));
}

// A managed Redis fails over like this: the old primary stays up as a replica, and the name moves on.
TEST_F(RedisRouting, LooksTheHostUpAgainWhenItsServerHasBecomeAReplica) {
  SKIP_UNLESS_MOUNTS();
  const RedisServer first(*this);
  const std::string port = first.place().port;
  const RedisServer second(*this, {}, "", {.host = "127.0.0.2", .port = port});
  const std::string hosts = write("hosts", "127.0.0.1 redis.test\n");
  ASSERT_EQ(mount(hosts.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), 0);
  const std::unique_ptr<const char, int (*)(const char*)> mounted("/etc/hosts", umount);
  Redis& redis = connect("redis://redis.test:" + port);
  must(redis.call({"SET", "key", "before"}));

  first.command({"replicaof", "127.0.0.2", port});
  write("hosts", "127.0.0.2 redis.test\n");
  must(redis.call({"SET", "key", "after"}));
  EXPECT_EQ(second.command({"get", "key"}), "after");
}

TEST_F(RedisRouting, ReconnectsOnceAndGoesOnReadingIfThereIsOnlyAReplica) {
  const RedisServer primary(*this, {"--repl-diskless-sync-delay", "0"});
  const RedisServer replica(*this, {"--replicaof", primary.place().host, primary.place().port});
  primary.command({"set", "key", "value"});
  wait_until("the replica has the key", [&] { return replica.command({"get", "key"}) == "value"; });
  Redis& redis = connect(replica.url());
  const std::string connection = must(redis.call({"CLIENT", "ID"})).text.value_or("");
  const auto written = redis.call({"SET", "key", "other"});
  ASSERT_FALSE(written);
  EXPECT_EQ(written.error().code, ErrorCode::io);
  EXPECT_EQ(replica.figure("errorstat_READONLY:count="), 2U);
  EXPECT_NE(must(redis.call({"CLIENT", "ID"})).text, connection);
  EXPECT_EQ(must(redis.call({"GET", "key"})).text, "value");
}

TEST_F(RedisRouting, KeepsOnlyTheConnectionsThatItStillUses) {
  const RedisServer server(*this);
  Redis& redis = connect(server.url());
  // redis-cli has a connection too.
  const auto wait_for_connections = [&](uint64_t count) {
    wait_until("the connections are " + std::to_string(count),
               [&] { return server.figure("connected_clients:") == count + 1; });
  };
  std::vector<std::future<Result<RedisReply>>> burst;
  for (int index = 0; index < 4; ++index)
    burst.push_back(std::async(std::launch::async, [&] { return redis.call({"BLPOP", "list", "0"}); }));
  wait_for_connections(4);
  server.command({"rpush", "list", "1", "2", "3", "4"});
  for (auto& call : burst) must(call.get());

  const TimePoint after_burst = SteadyClock().now();
  for (int time = 0; time < 8; ++time) must(redis.call({"GET", "key"}));
  redis.close_idle_connections(after_burst + longest_idle_time);
  wait_for_connections(1);
  redis.close_idle_connections(SteadyClock().now() + longest_idle_time);
  wait_for_connections(0);
}

TEST_F(RedisRouting, DoesNotBlameThePasswordWhenTheServerIsFull) {
  const RedisServer server(*this, {}, "secret");
  RedisAddress address = must(RedisAddress::parse(server.url()));
  address.password = "secret";
  Redis occupant(address, std::chrono::seconds(30));
  must(occupant.call({"CONFIG", "SET", "maxclients", "1"}));
  const Result<> probed = Redis(address, std::chrono::seconds(30)).probe();
  ASSERT_FALSE(probed);
  EXPECT_THAT(probed.error().message, HasSubstr("maxclients"));
}

TEST(RedisSlots, AreReadInEachFormThatRedisUsesAndNonsenseIsSkipped) {
  const auto range = [](const char* first, const char* last, std::optional<std::string> host,
                        const char* port) {
    const RedisReply primary{{}, {{std::move(host), {}}, {port, {}}}};
    return RedisReply{{}, {{first, {}}, {last, {}}, primary}};
  };
  const RedisReply reply{
      {},
      {range("0", "0", std::nullopt, "1"), range("1", "1", "::1", "2"), range("2", "2", "?", "3"),
       range("3", "16384", "far", "4"), range("5", "4", "backwards", "5"), range("-1", "6", "negative", "6"),
       range("7", "7", "portless", "0"), RedisReply()}};
  const SlotMap map = SlotMap::read(reply, {"10.0.0.1", "6379", "redis.test"});
  Strings primaries;
  for (const RedisNode& node : map.primaries()) primaries.push_back(node.endpoint() + " " + node.name);
  EXPECT_EQ(primaries, (Strings{"10.0.0.1:1 redis.test", "[::1]:2 ::1"}));
  for (uint16_t slot = 0; slot < 8; ++slot) EXPECT_EQ(map.owner(slot).has_value(), slot < 2) << slot;
}

}  // namespace
}  // namespace kcache::testing
