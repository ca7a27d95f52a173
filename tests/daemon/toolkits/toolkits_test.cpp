#include <fstream>
#include <list>

#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

class Toolkits : public ReportTest {
 protected:
  void SetUp() override {}

  static Request with_toolkit(const std::string& place,
                              Request request = request_for_file(sample("saxpy.cu"))) {
    request.toolkit_place = place;
    return request;
  }

  static std::string cuda_12() { return fetched("cuda-12") + "/nvidia/cuda_nvrtc"; }

  std::string prying_toolkit() const {
    write("prying/libnvrtc-builtins.so.13.0", must(read_file(built("../tests/libprying_nvrtc.so"))));
    write("prying/libnvrtc.so.13", read("prying/libnvrtc-builtins.so.13.0"));
    return path("prying");
  }
};

TEST_F(Toolkits, OfAnotherPatchReleaseHaveOtherKeys) {
  const std::string patched = patched_copy("patched", "1");
  start_daemon({"--toolkit", patched});
  const Compiled first = compile(with_toolkit(toolkit().directory));
  const Compiled second = compile(with_toolkit(patched));
  EXPECT_EQ(second.served, Served::compiled);
  EXPECT_NE(second.key, first.key);
}

TEST_F(Toolkits, WithEqualContentAreOneWhereverTheyAre) {
  start_daemon();
  compile(with_toolkit(toolkit().directory));
  EXPECT_EQ(compile(with_toolkit(patched_copy("copy", ""))).served, Served::hit);
}

TEST_F(Toolkits, UpgradedInPlaceAreNeverServedUnderTheOldIdentityAndTheirEntriesGoStale) {
  const std::string own = patched_copy("own", "1");
  wait_until_settled(nvrtc_in(own).libraries.back());
  start_daemon({"--toolkit", own});
  CacheClient long_lived = client();
  Request request = with_toolkit(own);
  const Compiled before = must(long_lived.compile(request));
  EXPECT_EQ(must(long_lived.compile(request)).served, Served::hit);
  compile(numbered(1));

  patched_copy("own", "2");
  wait_until("the daemon has taken up the upgrade", [&] {
    const auto after = long_lived.compile(request);
    EXPECT_TRUE(after ? after->key != before.key : after.error().code == ErrorCode::unknown_toolkit);
    return static_cast<bool>(after);
  });
  EXPECT_EQ(report({"purge", "--stale"})["entries"], 1);
  EXPECT_EQ(figure("entries"), 2U);
}

TEST_F(Toolkits, AreHashedByTheNextDaemonOnlyIfTheyHaveChangedOrTheMemoIsDamaged) {
  const std::string own = patched_copy("own", "1");
  const std::string library = nvrtc_in(own).libraries.front();
  if (!wait_until_settled(nvrtc_in(own).libraries.back())) GTEST_SKIP() << "/var/tmp is in memory";
  // Returns the digest that a new daemon finds, and whether it has read the library for that.
  const auto restart = [&](const std::string& trust_stat = "true") {
    start_daemon({"--toolkit", own, "--pch", "false", "--trust-stat", trust_stat});
    // The process's own count would include the children that have ended.
    const std::string pid = std::to_string(daemon().pid());
    const std::string counts = must(read_file("/proc/" + pid + "/task/" + pid + "/io"));
    const bool has_read = std::stoull(counts.substr(counts.find("rchar:") + 6)) > fs::file_size(library);
    const std::string digest = report({"toolkit", "list"})["toolkits"].back()["digest"];
    stop_daemon(SIGTERM);
    return std::pair(digest, has_read);
  };
  const std::string first = restart().first;
  EXPECT_EQ(restart(), std::pair(first, false));
  EXPECT_EQ(restart("false"), std::pair(first, true));

  // The last record is that of the builtins, and this is its digest.
  std::string memo = read("store/toolkits/DIGESTS");
  memo[memo.size() - 2 * Digest::size] ^= 1;
  write("store/toolkits/DIGESTS", memo);
  EXPECT_EQ(restart().first, first);

  const auto mtime = fs::last_write_time(library);
  std::fstream(library).seekp(-1, std::ios::end) << '2';
  fs::last_write_time(library, mtime);
  wait_until_settled(library);
  EXPECT_NE(restart().first, first);
}

TEST_F(Toolkits, EntriesForAnOlderDriverAreStale) {
  start_daemon();
  Request request = numbered(1);
  for (const char* driver : {"none", "12.8", "13.0", "13.1"}) request.driver = driver, compile(request);
  EXPECT_EQ(report({"purge", "--stale", "--driver", "13.0"})["entries"], 1);
}

TEST_F(Toolkits, AreChosenToSuitTheDriverAndTheArchitecture) {
  start_daemon({"--toolkit", cuda_12()});
  const auto version_for = [&](const char* driver, const char* arch) {
    Request request = numbered(1);
    request.driver = driver;
    request.arch = arch;
    return must(SteppedRequest(socket(), request).finish()).output.toolkit_version.substr(0, 2);
  };
  EXPECT_EQ(version_for("13.9", "sm_90"), "13");
  EXPECT_EQ(version_for("12.4", "sm_90"), "12");
  EXPECT_EQ(version_for("13.9", "sm_70"), "12");
}

TEST_F(Toolkits, AreAddedListedKeptAndRemovedByAnAdministrator) {
  start_daemon();
  expect_error(with_toolkit(cuda_12()), ErrorCode::unknown_toolkit, "cachectl toolkit add");
  const Json added = report({"toolkit", "add", cuda_12()})["toolkits"];
  ASSERT_EQ(added.size(), 2U);
  restart_daemon();
  const Request request = with_toolkit(cuda_12());
  EXPECT_TRUE(compile(request).output.cubin == direct(request, nvrtc_in(cuda_12())).cubin);
  EXPECT_THAT(cachectl({"toolkit", "list"}).out, ::testing::ContainsRegex("nvJitLink +12.9 +added"));

  report({"toolkit", "remove", added[0]["digest"].get<std::string>().substr(0, 8)});
  expect_error(request, ErrorCode::unknown_toolkit, "does not have the toolkit");
  EXPECT_FALSE(fs::exists("store/toolkits/" + added[0]["digest"].get<std::string>()));
  expect_refusal({"toolkit", "remove", toolkit().directory}, 1, "one of the daemon's settings");
}

TEST_F(Toolkits, StayAdoptedIfAddingThemCannotBeWritten) {
  start_daemon({"--adopt", "anyone"});
  const std::string own = patched_copy("own", "1");
  compile(with_toolkit(own));
  const Json before = report({"toolkit", "list"});
  const std::string info =
      "store/toolkits/" + before["toolkits"].back()["digest"].get<std::string>() + "/INFO";
  fs::remove(info);
  fs::create_directory(info);
  expect_refusal({"toolkit", "add", own}, 1, "cannot write");
  EXPECT_EQ(report({"toolkit", "list"}), before);
}

TEST_F(Toolkits, AreLaidOutAsByCondaToo) {
  fs::create_directories("env/targets/x86_64-linux");
  fs::create_directories("env/lib");
  for (const std::string& library : toolkit().libraries)
    fs::create_symlink(library, "env/lib/" + file_name(library));
  start_daemon();
  EXPECT_EQ(compile(with_toolkit(path("env"))).output.status, status_success);
}

TEST_F(Toolkits, InAFolderThatTheDaemonCannotReadAreAdoptedAndOverwritingThemChangesNothing) {
  SKIP_UNLESS_ROOT();
  const std::string mine = patched_copy("private/mine", "1");
  const std::string theirs = patched_copy("private/theirs", "1");
  fs::permissions("private", fs::perms::owner_all);
  ASSERT_EQ(chown(root().c_str(), 4000, 4000), 0);
  Launch daemon = daemon_launch({"--adopt", "anyone"});
  daemon.command[0] = copy_programs() + "/bin/kcached";
  daemon.user = 4000;
  start_daemon(daemon);
  if (report({"doctor"}).dump().find("no Landlock") != std::string::npos)
    GTEST_SKIP() << "the kernel has no Landlock";

  expect_served(with_toolkit(mine), Served::compiled);
  for (const std::string& library : nvrtc_in(mine).libraries) must(write_file(library, "overwritten"));
  expect_served(with_toolkit(theirs), Served::hit);
  expect_served(with_toolkit(theirs, numbered(2)), Served::compiled);
  expect_error(with_toolkit(mine), ErrorCode::unknown_toolkit, "cannot load NVRTC");
}

TEST_F(Toolkits, ThatManyOfferAtOnceAreTakenOnceAndStayWithinTheirBudget) {
  start_daemon({"--adopt", "anyone", "--max-toolkits-size", "380M"});
  const size_t installed = report({"toolkit", "list"})["toolkits"].size();
  for (const char* patch : {"1", "2"}) {
    const std::string own = patched_copy("own", patch);
    std::list<Process> ranks;
    for (int rank = 0; rank < 3; ++rank)
      ranks.emplace_back(cachectl_launch(
          {"compile", sample("saxpy.cu"), "--arch", "90", "--toolkit", own, "--no-fallback"}));
    for (Process& rank : ranks) EXPECT_EQ(rank.wait().status, 0) << rank.err();
    EXPECT_EQ(report({"toolkit", "list"})["toolkits"].size(), installed + 1);
  }
  EXPECT_EQ(figure("compiles"), 2U);
}

TEST_F(Toolkits, ThatWereAdoptedServeOnlyThoseWhoNameThem) {
  Launch daemon = daemon_launch({"--adopt", "anyone"});
  start_daemon(daemon);
  EXPECT_EQ(compile(with_toolkit(prying_toolkit(), numbered(1))).output.log, "it failed");
  Request unnamed = numbered(1);
  unnamed.driver = "13.0";
  expect_direct(unnamed, must(SteppedRequest(socket(), unnamed).finish()).output);
}

TEST_F(Toolkits, ThatAreDeniedACallHaveItNamedToTheClientInTheLogAndByDoctor) {
  start_daemon({"--adopt", "anyone"});
  const std::string prying = prying_toolkit();
  for (const std::string deed : {"delete", "delete-with-signals-blocked"}) {
    expect_error(with_toolkit(prying, request_for("k.cu", deed + " " + path("nothing") + " 0")),
                 ErrorCode::unsupported, "unlinkat");
  }
  EXPECT_THAT(daemon().err(), HasSubstr("made the system call unlinkat"));
  EXPECT_THAT(cachectl({"doctor"}).out, HasSubstr("made the system call unlinkat"));
}

TEST_F(Toolkits, CanDoNothingButComputeInAWorkerOrInItsParent) {
  start_daemon({"--adopt", "anyone"});
  const std::string prying = prying_toolkit();
  const std::string aim = " " + write("bait", "kept") + " " + std::to_string(daemon().pid());
  EXPECT_EQ(compile(with_toolkit(prying, request_for("k.cu", "compute" + aim))).output.log, "it worked");
  for (const std::string deed :
       {"open", "write", "stat", "delete", "rename", "socket", "run", "signal", "trace"}) {
    SCOPED_TRACE(deed);
    expect_error(with_toolkit(prying, request_for("k.cu", deed + aim)), ErrorCode::unsupported,
                 "the compiler");
  }
  EXPECT_EQ(read("bait"), "kept");
  const bool has_landlock = !contains(cachectl({"doctor"}).out, "no Landlock");
  EXPECT_EQ(compile(with_toolkit(prying, request_for("k.cu", "parent"))).output.log,
            has_landlock ? "the parent could: compute" : "the parent could: compute open");
}

}  // namespace
}  // namespace kcache::testing
