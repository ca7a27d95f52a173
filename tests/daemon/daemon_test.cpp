#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

using Daemon = DaemonTest;

TEST_F(Daemon, KeepsServingWhenASecondWantsItsSocketOrStore) {
  compile(numbered(1));
  const Finished same_socket = run(daemon_launch({"--store", path("other")}));
  EXPECT_EQ(same_socket.status, 1);
  EXPECT_THAT(same_socket.err, HasSubstr("already serving the socket " + socket()));
  const Finished same_store = run(daemon_launch({"--socket", path("other.sock")}));
  EXPECT_EQ(same_store.status, 1);
  EXPECT_THAT(same_store.err, HasSubstr("using the store in " + path("store")));
  expect_served(numbered(1), Served::hit);
}

TEST_F(Daemon, ReplacesAStaleSocketAndKeepsItsEntriesAfterBeingKilled) {
  CacheClient connected = client();
  Request request = numbered(1);
  must(connected.compile(request));
  stop_daemon(SIGKILL);
  ASSERT_TRUE(fs::is_socket(socket()));
  start_daemon();
  EXPECT_EQ(must(connected.compile(request)).served, Served::hit);
}

TEST_F(Daemon, NamesWhatIsWrongWithItsFlags) {
  write("plain", "kept");
  const std::tuple<Strings, int, std::string> cases[] = {
      {{"--socket", path(std::string(108, 's'))}, 1, "Linux allows 107"},
      {{"--socket", path("plain")}, 1, "is not a socket"},
      {{"--socket", path("s"), "--store", path("t"), "--toolkit", root()}, 1, "no toolkit in " + root()},
      {{"--max-size", "lots"}, 2, "\"lots\" is not a size"},
      {{"--workers", "0"}, 2, "more than zero"}};
  for (const auto& [flags, status, text] : cases) {
    const Finished finished = run(daemon_launch(flags));
    EXPECT_EQ(finished.status, status) << text;
    EXPECT_THAT(finished.err, HasSubstr(text));
  }
  EXPECT_EQ(read("plain"), "kept");
}

TEST_F(Daemon, NamesANoBreakSpaceInItsConfigFile) {
  for (const char* text :
       {"workers\u00a0= 2\n", "workers =\u00a02\n", "\u00a0\n", "max_size = \"1\u00a0G\"\n"}) {
    expect_refusal(daemon_launch({"--check", "--config", write("kcached.toml", text)}), 2, "no-break space");
  }
}

TEST_F(Daemon, RefusesANewerStoreAndLeavesItUntouched) {
  compile(numbered(1));
  stop_daemon(SIGTERM);
  const std::string format = read("store/FORMAT");
  write("store/FORMAT", "kcache store 99\n");
  const Finished refused = run(daemon_launch());
  EXPECT_EQ(refused.status, 1);
  EXPECT_THAT(refused.err, HasSubstr("has format 99"));
  write("store/FORMAT", format);
  start_daemon();
  expect_served(numbered(1), Served::hit);
}

TEST_F(Daemon, MigratesAnOlderStoreOnlyOnceItHasStartedAndLogsThat) {
  EXPECT_THAT(stop_daemon(SIGTERM).err, Not(HasSubstr("migrat")));
  fs::remove_all("store");
  fs::copy(source_file("tests/data/store-1"), "store", fs::copy_options::recursive);
  EXPECT_EQ(run(daemon_launch({"--toolkit", path("missing")})).status, 1);
  EXPECT_EQ(read("store/FORMAT"), "kcache store 1\n");
  start_daemon();
  wait_until("the migration ends", [&] { return contains(daemon().err(), "migrated the store"); });
  EXPECT_THAT(daemon().err(), HasSubstr("migrating the store"));
  EXPECT_EQ(read("store/FORMAT"), "kcache store 2\n");
}

TEST_F(Daemon, SetsAsideAStoreThatCannotBeOpenedAndRefills) {
  compile(numbered(1));
  stop_daemon(SIGTERM);
  write("store/rocksdb/CURRENT", "");
  start_daemon();
  EXPECT_THAT(daemon().err(), HasSubstr("Set it aside as " + path("store/rocksdb.damaged")));
  expect_served(numbered(1), Served::compiled);
  expect_served(numbered(1), Served::hit);
}

TEST_F(Daemon, EvictsTheLeastRecentlyUsedToStayWithinItsCap) {
  compile(numbered(1));
  const uint64_t cap = figure("size_bytes") * 5 / 2;
  restart_daemon({"--max-size", std::to_string(cap)});
  for (const int value : {2, 1, 3}) compile(numbered(value));
  EXPECT_LE(figure("size_bytes"), cap);
  EXPECT_EQ(compile(numbered(1)).served, Served::hit);
  EXPECT_EQ(compile(numbered(2)).served, Served::compiled);
}

TEST_F(Daemon, ExitsWhenLongIdleIfAskedTo) {
  stop_daemon(SIGTERM);
  // The test does not wait for the daemon to be ready, as a busy machine can let it exit before that is seen.
  EXPECT_EQ(run(daemon_launch({"--idle-exit", "1s"})).status, 0);
  EXPECT_FALSE(fs::exists(socket()));
}

}  // namespace
}  // namespace kcache::testing
