#include <poll.h>
#include <sys/socket.h>

#include <thread>

#include "common/os/unix_socket.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

// One user has several installations, as in several virtual environments.
class TwoInstallations : public BedTest {
 protected:
  Launch personal(const Strings& arguments, const std::string& prefix = "") const {
    Launch launch = cachectl_launch(arguments);
    if (!prefix.empty()) launch.command[0] = prefix + "/bin/cachectl";
    launch.environment.erase("KCACHE_SOCKET");
    launch.environment["XDG_CACHE_HOME"] = path("cache");
    return launch;
  }

  void TearDown() override { run(personal({"stop"})); }

  const Strings compile_{"compile", sample("saxpy.cu"), "--arch", "sm_90", "--no-fallback"};
};

TEST_F(TwoInstallations, ShareADaemonUntilItsOwnIsRemovedAndThenHandOverTheStore) {
  const std::string other = copy_programs();
  EXPECT_EQ(json_report(personal(compile_, other))["served"], "compiled");
  const auto first_daemon = json_report(personal({"status"}))["pid"];
  EXPECT_EQ(json_report(personal(compile_))["served"], "hit");
  EXPECT_EQ(json_report(personal({"status"}))["pid"], first_daemon);

  fs::remove_all(other);
  wait_until("the daemon has made way", [&] {
    const std::string state = status_field(first_daemon, "State");
    return (state.empty() || state.starts_with('Z')) && run(personal({"status"})).status == 3;
  });
  EXPECT_EQ(json_report(personal(compile_))["served"], "hit");
  EXPECT_NE(json_report(personal({"status"}))["pid"], first_daemon);
}

TEST_F(TwoInstallations, LeaveTheStoreOfALaterReleaseAloneAndStillCache) {
  json_report(personal({"start"}));
  const std::string store = json_report(personal({"status"}))["store"];
  json_report(personal({"stop"}));
  must(write_file(store + "/FORMAT", "kcache store 99\n"));
  EXPECT_EQ(json_report(personal(compile_))["served"], "compiled");
  EXPECT_EQ(json_report(personal(compile_))["served"], "hit");
  EXPECT_EQ(json_report(personal({"status"}))["store"], store + ".format-2");
  EXPECT_EQ(must(read_file(store + "/FORMAT")), "kcache store 99\n");
}

// Stands between cachectl and a real daemon, and puts an earlier version into what the daemon says.
class AnOlderDaemon : public DaemonTest {
 protected:
  void SetUp() override {
    DaemonTest::SetUp();
    const sockaddr_un address = must(socket_address(path("older.sock")));
    ASSERT_EQ(bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    ASSERT_EQ(listen(listener_.get(), 8), 0);
    acceptor_ = std::jthread([this] {
      std::vector<std::jthread> relays;
      for (int client = 0; (client = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;)
        relays.emplace_back([this, client] { relay(Descriptor(client)); });
    });
  }

  void TearDown() override { shutdown(listener_.get(), SHUT_RDWR); }

  void relay(const Descriptor& client) const {
    const Descriptor daemon = must(connect_to(socket(), std::chrono::minutes(1)));
    const std::string version = KCACHE_VERSION;
    pollfd ends[] = {{client.get(), POLLIN, 0}, {daemon.get(), POLLIN, 0}};
    while (poll(ends, 2, -1) > 0) {
      const int from = ends[0].revents != 0 ? 0 : 1;
      std::string bytes(65536, '\0');
      const ssize_t count = recv(ends[from].fd, bytes.data(), bytes.size(), 0);
      if (count <= 0) return;
      if (const size_t at = bytes.find(version); at != std::string::npos) bytes.replace(at, 3, "0.1");
      send(ends[1 - from].fd, bytes.data(), static_cast<size_t>(count), MSG_NOSIGNAL);
    }
  }

  Launch through_relay(const Strings& arguments) const {
    Launch launch = cachectl_launch(arguments);
    launch.environment["KCACHE_SOCKET"] = path("older.sock");
    return launch;
  }

  const Descriptor listener_{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  std::jthread acceptor_;
};

TEST_F(AnOlderDaemon, IsReadAndStoppedButNeverChanged) {
  compile(numbered(1));
  for (const Strings& command : std::vector<Strings>{{"purge", "--all"},
                                                     {"stats", "--zero"},
                                                     {"verify"},
                                                     {"import", source_file("tests/data/bundle-1")},
                                                     {"toolkit", "add", toolkit().directory},
                                                     {"toolkit", "remove", toolkit().directory}})
    expect_refusal(through_relay(command), 1, "Restart the daemon");
  const std::string examined = run(through_relay({"doctor"})).out;
  EXPECT_THAT(examined, HasSubstr("Restart the daemon"));
  const auto has_compiled = ::testing::ContainsRegex("ok +toolkit");
  EXPECT_THAT(examined, Not(has_compiled));
  EXPECT_THAT(cachectl({"doctor"}).out, has_compiled);
  const Json stats = json_report(through_relay({"stats"}));
  EXPECT_EQ(stats["entries"], 1);
  EXPECT_EQ(stats["misses"], 1);
  EXPECT_EQ(run(through_relay({"stop"})).status, 0);
}

using ADaemonThatCannotTellWhoCalls = BedTest;

TEST_F(ADaemonThatCannotTellWhoCalls, RefusesToStart) {
  Launch launch = daemon_launch({"--idle-exit", "2s"});
  launch.environment["LD_PRELOAD"] = built("../tests/libinterposer.so");
  launch.environment["HIDE_CALLERS"] = "1";
  expect_refusal(launch, 1, "cannot tell who is calling");
}

}  // namespace
}  // namespace kcache::testing
