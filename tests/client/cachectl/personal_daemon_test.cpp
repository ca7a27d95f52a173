#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <list>

#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class PersonalDaemon : public BedTest {
 protected:
  Launch unconfigured(const Strings& arguments) const {
    Launch launch = cachectl_launch(arguments);
    launch.environment.erase("KCACHE_SOCKET");
    launch.environment["XDG_CACHE_HOME"] = cache_home_;
    return launch;
  }

  Launch limited(const std::string& limit, const Strings& arguments) const {
    Launch launch = unconfigured(arguments);
    launch.command =
        Strings{on_path("bash"), "-c", "ulimit " + limit + " && exec \"$0\" \"$@\""} + launch.command;
    return launch;
  }

  void TearDown() override { run(unconfigured({"stop"})); }

  std::string cache_home_ = path("cache");
  const Strings compile_{"compile", sample("saxpy.cu"), "--arch", "sm_90", "--no-fallback"};
};

TEST_F(PersonalDaemon, IsStartedOnceOnDemandAndKeepsItsStore) {
  std::list<Process> ranks;
  for (int rank = 0; rank < 4; ++rank) ranks.emplace_back(unconfigured(compile_));
  for (Process& rank : ranks) EXPECT_EQ(rank.wait().status, 0) << rank.err();
  EXPECT_EQ(json_report(unconfigured({"stats"}))["compiles"], 1);
  EXPECT_THAT(json_report(unconfigured({"status"}))["store"], HasSubstr(path("cache/kcache/")));

  json_report(unconfigured({"stop"}));
  json_report(unconfigured({"status"}), 3);
  EXPECT_EQ(json_report(unconfigured({"start", "--", "--workers", "3"}))["started"], true);
  EXPECT_EQ(json_report(unconfigured({"start"}))["started"], false);
  EXPECT_EQ(json_report(unconfigured({"status"}))["workers"], 3);
  EXPECT_EQ(json_report(unconfigured(compile_))["served"], "hit");
}

TEST_F(PersonalDaemon, CopiesOnlyTheToolsThatItsJobsUse) {
  const auto copied = [&] {
    Strings names;
    for (const auto& file : fs::recursive_directory_iterator("cache")) {
      const std::string name = file.path().filename();
      if (name.starts_with("libnv") && !contains(name, "builtins")) names.push_back(name);
    }
    return names;
  };
  json_report(unconfigured({"start"}));
  EXPECT_THAT(copied(), ::testing::ElementsAre("libnvrtc.so"));
  json_report(unconfigured({"stop"}));
  fs::remove_all("cache");

  json_report(unconfigured({"start", "--", "--lazy-toolkits"}));
  EXPECT_THAT(copied(), ::testing::IsEmpty());
  json_report(unconfigured({"stop"}));
  EXPECT_EQ(json_report(unconfigured(compile_))["served"], "compiled");
  const auto toolkits = json_report(unconfigured({"status"}))["toolkits"];
  ASSERT_EQ(toolkits.size(), 1U);
  EXPECT_EQ(toolkits[0]["origin"], "configured");
  EXPECT_THAT(copied(), ::testing::ElementsAre("libnvrtc.so"));
}

TEST_F(PersonalDaemon, DoesNotPurgeAsStaleTheEntriesOfAToolThatNoJobHasUsedYet) {
  json_report(unconfigured(compile_));
  json_report(unconfigured({"export", "bundle"}));
  json_report(unconfigured({"stop"}));
  fs::remove_all("cache");
  json_report(unconfigured({"start", "--", "--lazy-toolkits"}));
  json_report(unconfigured({"import", "bundle"}));
  EXPECT_EQ(json_report(unconfigured({"status"}))["toolkits"].size(), 1U) << "the import needs only NVRTC";
  EXPECT_EQ(json_report(unconfigured({"purge", "--stale"}))["entries"], 0);
  EXPECT_EQ(json_report(unconfigured(compile_))["served"], "hit");
}

TEST_F(PersonalDaemon, StillKnowsTheToolOfImportedEntriesAfterARestart) {
  json_report(unconfigured({"link", write("k.cu", "__global__ void k() {}"), "--arch", "sm_90"}));
  json_report(unconfigured({"export", "bundle"}));
  json_report(unconfigured({"stop"}));
  fs::remove_all("cache");
  for (const Strings& command : {Strings{"import", "bundle"}, Strings{"export", "again"}}) {
    json_report(unconfigured({"start", "--", "--lazy-toolkits"}));
    json_report(unconfigured(command));
    EXPECT_EQ(json_report(unconfigured({"purge", "--tool", "nvJitLink", "--dry-run"}))["entries"], 1);
    json_report(unconfigured({"stop"}));
  }
  EXPECT_EQ(fs::file_size("again"), fs::file_size("bundle")) << "the bundle must describe both toolkits";
}

TEST_F(PersonalDaemon, IsNotStartedWhileTheSystemsServes) {
  start_daemon();
  json_report(unconfigured(compile_));
  EXPECT_EQ(figure("compiles"), 1U);
  EXPECT_FALSE(fs::exists("cache"));
}

TEST_F(PersonalDaemon, TakesRelativePathsFromTheCallersFolder) {
  json_report(unconfigured({"start", "--", "--store", "here"}));
  EXPECT_EQ(json_report(unconfigured({"status", "--personal"}))["store"], path("here"));
}

TEST_F(PersonalDaemon, AdoptsTheToolkitThatTheSystemsDeclines) {
  start_daemon();
  const Strings own = compile_ + Strings{"--toolkit", patched_copy("own", "1")};
  EXPECT_EQ(json_report(unconfigured(own))["served"], "compiled");
  EXPECT_EQ(json_report(unconfigured(own))["served"], "hit");
  EXPECT_EQ(figure("compiles"), 0U);
}

TEST_F(PersonalDaemon, IsStartedByTheLibraryIfAskedAndUnderRun) {
  Launch program = unconfigured({});
  program.command = {built("library-user"), "timed"};
  EXPECT_EQ(run(program).status, 0);
  EXPECT_FALSE(fs::exists("cache"));
  program.command = {built("call-sequences"), "0", "1"};
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("2 misses"));
  json_report(unconfigured({"stop"}));
  program.command = {built("library-user"), "launch"};
  program.environment["LD_LIBRARY_PATH"] = built("../tests/gpu_driver");
  EXPECT_EQ(run(program).out, "2\n");
  EXPECT_EQ(run(program).out, "1\n");
}

TEST_F(PersonalDaemon, SaysWhyItDidNotStart) {
  EXPECT_THAT(run(unconfigured({"start", "--", "--max-size", "lots"})).err,
              HasSubstr("\"lots\" is not a size"));
}

TEST_F(PersonalDaemon, StartsUnderALowSoftLimitOnTheSizeOfFiles) {
  EXPECT_THAT(run(limited("-S -f 100000", compile_)).out, HasSubstr("compiled"));
}

TEST_F(PersonalDaemon, NamesALimitThatIsTooLowForItAndTheProgramStillRuns) {
  for (const std::string limit : {"-u 30", "-v 400000", "-d 200000", "-n 20", "-f 10000"}) {
    SCOPED_TRACE(limit);
    Launch compile = limited(limit, {"compile", sample("saxpy.cu"), "--arch", "sm_90"});
    // Root could raise the hard limits.
    if (geteuid() == 0) {
      compile.command = Strings{on_path("setpriv"), "--bounding-set=-sys_resource"} + compile.command;
    }
    const Finished finished = run(compile);
    EXPECT_EQ(finished.status, 0);
    EXPECT_THAT(finished.err, HasSubstr("ulimit " + limit.substr(0, 2)));
  }
}

TEST_F(PersonalDaemon, RunsUnderLimitsThatAreLowButEnough) {
  Launch compile = limited("-v 1000000 -n 60", compile_);
  // Root could raise the hard limits.
  if (geteuid() == 0)
    compile.command = Strings{on_path("setpriv"), "--bounding-set=-sys_resource"} + compile.command;
  const Finished finished = run(compile);
  EXPECT_THAT(finished.out, HasSubstr("compiled")) << finished.err;
}

TEST_F(PersonalDaemon, IsStartedStraightAfterAKill) {
  json_report(unconfigured({"start"}));
  for (int round = 0; round < 3; ++round) {
    const pid_t killed = json_report(unconfigured({"status"}))["pid"];
    ASSERT_GT(killed, 1);
    kill(killed, SIGKILL);
    ASSERT_EQ(json_report(unconfigured({"start"}))["started"], true);
  }
}

TEST_F(PersonalDaemon, StartsOrSaysWhyNotForAProgramThatIgnoresSigchld) {
  Launch program = unconfigured({});
  program.command = {on_path("env"), "--ignore-signal=CHLD", built("call-sequences"), "0", "1"};
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("2 misses"));
  const std::string store = json_report(unconfigured({"status"}))["store"];
  json_report(unconfigured({"stop"}));
  for (const std::string& folder : {store, store + ".format-2"}) {
    fs::create_directories(folder);
    must(write_file(folder + "/FORMAT", "kcache store 99\n"));
  }
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("has format 99"));
}

TEST_F(PersonalDaemon, IsUsedWhenTheSystemsSocketMayNotBeOpened) {
  SKIP_UNLESS_MOUNTS();
  ASSERT_TRUE(mount_private("/tmp"));
  start_daemon();
  fs::permissions(socket(), fs::perms::owner_all);
  fs::create_directory("cache");
  ASSERT_EQ(chown("cache", 4001, 4001), 0);
  Launch user =
      unconfigured({"compile", write("k.cu", nvrtc_input(numbered(1)).source.text), "--arch", "90"});
  user.command[0] = copy_programs() + "/bin/cachectl";
  user.user = 4001;
  user.environment["CUDA_HOME"] = patched_copy("cuda", "");
  for (const char* served : {"compiled", "hit"}) EXPECT_EQ(json_report(user)["served"], served);
  Launch named = user;
  named.environment["KCACHE_SOCKET"] = socket();
  EXPECT_THAT(json_report(named)["bypass"]["message"], HasSubstr("This user may not open that socket"));
  user.command = {user.command[0], "stop"};
  json_report(user);
  umount2("/tmp", MNT_DETACH);
}

TEST_F(PersonalDaemon, DoesNotKeepTheCoreTheLimitsOrThePriorityOfTheRankThatStartsIt) {
  Launch rank = unconfigured(compile_);
  const Strings confined{on_path("taskset"), "-c", std::to_string(sched_getcpu()),
                         on_path("nice"),    "-n", "5",
                         "/bin/sh",          "-c", "ulimit -S -t 100 && exec \"$0\" \"$@\""};
  rank.command = confined + rank.command;
  ASSERT_EQ(run(rank).status, 0);
  const pid_t started = json_report(unconfigured({"status"}))["pid"];
  cpu_set_t own;
  cpu_set_t daemons;
  sched_getaffinity(0, sizeof own, &own);
  sched_getaffinity(started, sizeof daemons, &daemons);
  EXPECT_GE(CPU_COUNT(&daemons), CPU_COUNT(&own));
  rlimit processor_time{};
  prlimit(started, RLIMIT_CPU, nullptr, &processor_time);
  EXPECT_EQ(processor_time.rlim_cur, processor_time.rlim_max);
  // Only root may raise a priority.
  if (geteuid() == 0) {
    EXPECT_LE(getpriority(PRIO_PROCESS, static_cast<id_t>(started)), 0);
  }
}

TEST_F(PersonalDaemon, ServesAJobWithAnotherTmpWhichCarriesOnWhenTheFirstIsKilled) {
  SKIP_UNLESS_MOUNTS();
  ASSERT_TRUE(mount_private("/tmp"));
  EXPECT_EQ(json_report(unconfigured(compile_))["served"], "compiled");
  const pid_t first = json_report(unconfigured({"status"}))["pid"];

  ASSERT_TRUE(mount_private("/tmp"));
  EXPECT_EQ(json_report(unconfigured(compile_))["served"], "hit");
  ASSERT_EQ(json_report(unconfigured({"status"}))["pid"], first);
  ASSERT_GT(first, 1);
  kill(first, SIGKILL);
  wait_until("the first daemon is gone", [&] { return run(unconfigured({"status"})).status == 3; });
  EXPECT_EQ(json_report(unconfigured(compile_))["served"], "hit");
  json_report(unconfigured({"stop"}));
  for (int job = 0; job < 2; ++job) umount2("/tmp", MNT_DETACH);
}

TEST_F(PersonalDaemon, ServesAJobWithAnotherTmpFromAStoreWhosePathIsTooLongForASocket) {
  SKIP_UNLESS_MOUNTS();
  cache_home_ = path(std::string(120, 'x'));
  for (const char* served : {"compiled", "hit"}) {
    ASSERT_TRUE(mount_private("/tmp"));
    EXPECT_EQ(json_report(unconfigured(compile_))["served"], served);
  }
  json_report(unconfigured({"stop"}));
  for (int job = 0; job < 2; ++job) umount2("/tmp", MNT_DETACH);
}

TEST_F(PersonalDaemon, WorksFromAnotherPlaceIfItsFolderIsFullOrNoexecAndElseNamesTheCause) {
  SKIP_UNLESS_MOUNTS();
  const std::tuple<const char*, unsigned long, const char*> homes[] = {
      {"size=1m", 0, "No space left"}, {"", MS_NOEXEC, "noexec"}, {"", MS_RDONLY, "Read-only file system"}};
  for (const auto& [options, flags, cause] : homes) {
    SCOPED_TRACE(cause);
    ASSERT_TRUE(mount_private("cache", options, flags));
    ASSERT_TRUE(mount_private("/tmp", options, flags & ~MS_RDONLY));
    if (flags != MS_RDONLY) {
      EXPECT_THAT(run(unconfigured({"start"})).err,
                  ::testing::AllOf(HasSubstr(cause), HasSubstr("XDG_CACHE_HOME")));
    }
    ASSERT_TRUE(mount_private("/tmp"));
    EXPECT_THAT(run(unconfigured({"start"})).err,
                ::testing::AllOf(HasSubstr(cause), HasSubstr("XDG_CACHE_HOME")));
    for (const char* served : {"compiled", "hit"})
      EXPECT_EQ(json_report(unconfigured(compile_))["served"], served);
    json_report(unconfigured({"stop"}));
    for (const char* folder : {"/tmp", "/tmp", "cache"}) umount2(folder, MNT_DETACH);
  }
}

}  // namespace
}  // namespace kcache::testing
