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
    return !status_field(first_daemon, "State").starts_with('S') && run(personal({"status"})).status == 3;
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

using ADaemonThatCannotTellWhoCalls = BedTest;

TEST_F(ADaemonThatCannotTellWhoCalls, RefusesToStart) {
  Launch launch = daemon_launch({"--idle-exit", "2s"});
  launch.environment["LD_PRELOAD"] = built("../tests/libinterposer.so");
  launch.environment["HIDE_CALLERS"] = "1";
  expect_refusal(launch, 1, "cannot tell who is calling");
}

}  // namespace
}  // namespace kcache::testing
