// Which store a personal daemon uses under each host name, and which stores are removed.

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <list>
#include <set>
#include <thread>

#include "common/os/file_lock.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

using Names = std::set<std::string>;

class PersonalStore : public BedTest {
 protected:
  void SetUp() override {
    SKIP_UNLESS_MOUNTS();
    if (unshare(CLONE_NEWUTS) != 0) GTEST_SKIP() << "changing the host name needs root";
  }

  void TearDown() override {
    for (const std::string& host : hosts_) run(on(host, {"stop"}));
  }

  // Gives the test, and so the processes that it starts next, this host name.
  Launch on(const std::string& host, const Strings& arguments) {
    hosts_.insert(host);
    EXPECT_EQ(sethostname(host.data(), host.size()), 0);
    Launch launch = cachectl_launch(arguments);
    launch.environment.erase("KCACHE_SOCKET");
    return launch;
  }

  std::string served_on(const std::string& host) { return json_report(on(host, compile_))["served"]; }

  // Starts and stops a daemon, and returns the name of its store.
  std::string store_on(const std::string& host) {
    json_report(on(host, {"start"}));
    const std::string store = json_report(on(host, {"status"}))["store"];
    json_report(on(host, {"stop"}));
    return file_name(store);
  }

  static Names stores() {
    Names names;
    for (const auto& entry : fs::directory_iterator("cache/kcache")) {
      if (entry.path().filename() != ".default-0") names.insert(entry.path().filename());
    }
    return names;
  }

  // Makes a store as the first release has left it, which was last used that many days ago.
  void add_earlier_store(const std::string& host, int days) const {
    write("cache/kcache/" + host + "/kcached.log", "");
    write("cache/kcache/" + host + "/toolkits/copy/libnvrtc.so.13", "");
    fs::copy(source_file("tests/data/store-1"), "cache/kcache/" + host, fs::copy_options::recursive);
    set_age(host, days);
  }

  static void set_age(const std::string& host, int days) {
    const auto then = fs::file_time_type::clock::now() - std::chrono::days(days);
    for (const auto& entry : fs::recursive_directory_iterator("cache/kcache/" + host))
      fs::last_write_time(entry, then);
    fs::last_write_time("cache/kcache/" + host, then);
  }

  // Starts the test bed's daemon on the store. As one of the first release, it has no socket there.
  void hold_store(const std::string& host) {
    start_daemon({"--store", path("cache/kcache/" + host), "--pch", "false"});
    fs::remove(socket());
  }

  Names hosts_;
  const Strings compile_{"compile", sample("saxpy.cu"), "--arch", "sm_90", "--no-fallback"};
};

TEST_F(PersonalStore, IsOneForAllHostNamesOnALocalDisk) {
  EXPECT_EQ(served_on("first"), "compiled");
  json_report(on("first", {"stop"}));
  EXPECT_EQ(served_on("second"), "hit");
  EXPECT_EQ(stores(), Names{"first"});
}

TEST_F(PersonalStore, HasOneDaemonForContainersThatStartAtOnce) {
  std::list<Process> containers;
  for (const char* host : {"a", "b", "c", "d"}) {
    const Launch launch = on(host, compile_);
    // The process keeps this host name when the test takes the next.
    containers.emplace_back(launch);
    ASSERT_EQ(unshare(CLONE_NEWUTS), 0);
  }
  for (Process& container : containers) EXPECT_EQ(container.wait().status, 0) << container.err();
  EXPECT_EQ(stores().size(), 1U);
  for (const char* host : {"a", "b", "c", "d"}) EXPECT_EQ(json_report(on(host, {"stats"}))["compiles"], 1);
}

TEST_F(PersonalStore, OfAnEarlierReleaseOpensWholeUnderItsOwnHostNameAndTheNewestUnderAnyOther) {
  add_earlier_store("older", 9);
  add_earlier_store("newer", 2);
  add_earlier_store("oldest", 20);
  fs::copy(source_file("tests/data/store-1"), "expected", fs::copy_options::recursive);
  start_daemon({"--store", path("expected"), "--pch", "false"});
  const Json expected = json_report(cachectl_launch({"list"}))["entries"];
  ASSERT_FALSE(expected.empty());
  stop_daemon(SIGTERM);

  EXPECT_EQ(store_on("new"), "newer");
  EXPECT_EQ(store_on("older"), "older");
  EXPECT_EQ(store_on("another"), "newer");
  for (const char* host : {"new", "older"}) {
    json_report(on(host, {"start"}));
    EXPECT_EQ(json_report(on(host, {"list"}))["entries"].size(), expected.size());
  }
}

TEST_F(PersonalStore, IsNotSharedWhileADaemonThatCannotBeReachedHasIt) {
  EXPECT_EQ(store_on("first"), "first");
  // A daemon that is killed leaves this behind.
  write("cache/kcache/first/run/kcached.sock.lock", "");
  hold_store("first");
  EXPECT_EQ(store_on("second"), "second");
}

TEST_F(PersonalStore, IsNotSharedWithADaemonAtASocketThatTheUserNames) {
  json_report(on("first", {"start"}));
  Launch named = on("second", {"start"});
  named.environment["KCACHE_SOCKET"] = path("named.sock");
  json_report(named);
  named.command[1] = "stop";
  json_report(named);
  EXPECT_EQ(stores(), (Names{"first", "second"}));
}

TEST_F(PersonalStore, OfADaemonThatIsStartingAtANamedSocketDoesNotFailASecondStart) {
  EXPECT_EQ(store_on("first"), "first");
  Launch named = on("second", {"start"});
  named.environment["KCACHE_SOCKET"] = path("named.sock");
  Process first(named);
  wait_until("the daemon has opened the store", [] { return fs::exists("cache/kcache/first/lock"); });
  std::list<Process> others;
  while (others.size() < 8) {
    others.emplace_back(named);
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
  }
  EXPECT_EQ(first.wait().status, 0);
  for (Process& other : others) EXPECT_EQ(other.wait().status, 0) << other.err();
  named.command[1] = "stop";
  json_report(named);
}

TEST_F(PersonalStore, IsNeverChosenByAnotherUser) {
  EXPECT_EQ(store_on("first"), "first");
  ASSERT_EQ(lchown("cache/kcache/.default-0", 4001, 4001), 0);
  EXPECT_EQ(store_on("second"), "second");
  ASSERT_EQ(lchown("cache/kcache/.default-0", 0, 0), 0);
  ASSERT_EQ(lchown("cache/kcache/first", 4001, 4001), 0);
  EXPECT_EQ(store_on("third"), "third");
}

TEST_F(PersonalStore, IsOneForEachHostAndNeverRemovedUnlessTheFileSystemIsKnownToBeLocal) {
  // kcache knows no more about ramfs than about any network's file system.
  fs::create_directory("cache");
  ASSERT_EQ(mount("none", "cache", "ramfs", 0, nullptr), 0);
  add_earlier_store("unused", 100);
  for (const std::string host : {"first", "second"}) {
    // A ramfs claims to have no room, which matters only to a store without a toolkit.
    write("cache/kcache/" + host + "/toolkits/copy/libnvrtc.so.13", "");
    EXPECT_EQ(store_on(host), host);
  }
  EXPECT_EQ(stores(), (Names{"first", "second", "unused"}));

  // The machine that exports the folder has made a store its default, and runs a daemon on it.
  fs::create_symlink("first", "cache/kcache/.default-0");
  hold_store("first");
  write("cache/kcache/first.second/toolkits/copy/libnvrtc.so.13", "");
  EXPECT_EQ(store_on("first"), "first.second");
  umount2("cache", MNT_DETACH);
}

TEST_F(PersonalStore, InTheSparePlaceIsOneForAllHostNamesToo) {
  ASSERT_TRUE(mount_private("cache", "", MS_RDONLY));
  const std::string spare = store_on("first");
  EXPECT_EQ(store_on("second"), spare);
  fs::remove_all("/tmp/kcache-0/" + spare);
  umount2("cache", MNT_DETACH);
}

TEST_F(PersonalStore, IsRemovedAfterThirtyDaysWithoutUseUnlessItIsTheDefaultOrInUse) {
  EXPECT_EQ(store_on("default"), "default");
  for (const char* host : {"unused", "own", "serving", "starting", "opening"}) add_earlier_store(host, 31);
  add_earlier_store("recent", 29);
  // A daemon that is killed after a long life has last written to its database.
  add_earlier_store("killed", 31);
  fs::last_write_time("cache/kcache/killed/rocksdb/000013.log", fs::file_time_type::clock::now());
  hold_store("serving");
  const FileLock starting = must(FileLock::acquire("cache/kcache/starting/start.lock"));
  const FileLock opening = must(FileLock::acquire("cache/kcache/opening/lock"));
  for (const char* host : {"default", "serving", "starting", "opening"}) set_age(host, 31);

  EXPECT_THAT(run(on("own", {"start"})).err, HasSubstr("removed the store " + path("cache/kcache/unused")));
  EXPECT_EQ(store_on("own"), "own");
  EXPECT_EQ(stores(), (Names{"default", "killed", "opening", "own", "recent", "serving", "starting"}));
  for (const std::string& host : stores())
    EXPECT_TRUE(fs::exists("cache/kcache/" + host + "/rocksdb/CURRENT"));
}

TEST_F(PersonalStore, IsRemovedWithoutAnythingThatAPersonalDaemonDidNotMake) {
  EXPECT_EQ(store_on("default"), "default");
  const Names kept{"later", "moved", "named", "others", "plain"};
  for (const std::string& host : kept) add_earlier_store(host, 0);
  write("cache/kcache/later/FORMAT", "kcache store 99\n");
  fs::rename("cache/kcache/moved/rocksdb", "moved");
  fs::create_directory_symlink(path("moved"), "cache/kcache/moved/rocksdb");
  fs::remove("cache/kcache/named/kcached.log");
  ASSERT_EQ(chown("cache/kcache/others", 4001, 4001), 0);
  write("cache/kcache/plain/FORMAT", "A4\n");
  add_earlier_store("linked", 31);
  fs::rename("cache/kcache/linked", "linked");
  fs::create_directory_symlink(path("linked"), "cache/kcache/linked");
  add_earlier_store("annotated", 0);
  write("cache/kcache/annotated/notes.txt", "mine");
  for (const std::string& host : stores()) set_age(host, 31);

  EXPECT_EQ(store_on("new"), "default");
  for (const std::string& host : kept) EXPECT_TRUE(fs::exists("cache/kcache/" + host + "/toolkits")) << host;
  EXPECT_TRUE(fs::exists("linked/toolkits"));
  EXPECT_EQ(read("cache/kcache/annotated/notes.txt"), "mine");
  EXPECT_FALSE(fs::exists("cache/kcache/annotated/toolkits"));
}

}  // namespace
}  // namespace kcache::testing
