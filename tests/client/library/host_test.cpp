// The library in programs that are started in unusual ways, and beside a driver.

#include <sys/mount.h>
#include <sys/stat.h>

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

class InAHost : public LibraryTest {
 protected:
  Launch in_shell(const std::string& script, const Strings& arguments) const {
    return launch(Strings{"/bin/sh", "-c", script, built("library-user")} + arguments);
  }

  static void expect_success(const Launch& program) {
    const Finished finished = run(program);
    EXPECT_EQ(finished.status, 0) << finished.err;
  }
};

TEST_F(InAHost, TheFallbackCompilesBesideADriverThatForks) {
  stop_daemon(SIGTERM);
  expect_success(with_gpu({on_path("timeout"), "60", built("library-user"), "save", "1"}));
  EXPECT_THAT(read("0.cubin"), HasSubstr("saxpy"));
}

TEST_F(InAHost, OnlyTheFirstProcessLoadsTheDriverForItsVersionUntilTheDriverChanges) {
  const std::string driver = must(read_file(built("../tests/gpu_driver/libcuda.so.1")));
  Launch program = launch({built("library-user"), "driver"});
  program.environment["LD_LIBRARY_PATH"] = path("driver");
  std::string last_key;
  for (const char* version : {"13000", "13010"}) {
    write("driver/libcuda.so.1", driver + version);
    program.environment["STAND_IN_DRIVER"] = version;
    const std::string first = run(program).out;
    const std::string key = first.substr(0, first.find(' '));
    EXPECT_EQ(first, key + " loaded\n");
    EXPECT_EQ(run(program).out, key + " not loaded\n");
    EXPECT_NE(key, std::exchange(last_key, key));
  }
}

TEST_F(InAHost, AnNvrtcThatIsLoadedLaterIsUsedFromThenOn) {
  const std::string older = fetched("cuda-12") + "/nvidia";
  restart_daemon({"--toolkit", older});
  ASSERT_TRUE(wait_until_settled(nvrtc_in(older).libraries.front()));
  const Finished finished =
      run(launch({built("library-user"), "loading", nvrtc_in(older).libraries.front()}));
  EXPECT_THAT(finished.out, ::testing::ContainsRegex("release 13.*release 12.9")) << finished.err;
}

TEST_F(InAHost, AClosedStandardOutputStaysClosed) {
  expect_success(in_shell("exec \"$0\" \"$@\" <&- >&-", {"printing"}));
  expect_success(in_shell("exec \"$0\" \"$@\" >&-", {"printing"}));
}

TEST_F(InAHost, MoreThreadsThanDescriptorsAreAllServed) {
  restart_daemon({"--workers", "1"});
  write("value.h", "");
  auto endless = std::make_unique<SteppedRequest>(socket(), endless_request());
  must(endless->stream().transmit());
  wait_for_figure("running", 1);
  Process program(in_shell("ulimit -n 64 && exec \"$0\" \"$@\"", {"threads", "200"}));
  wait_until("all are waiting",
             [&] { return !program.running() || figure("queued") + figure("waiting") == 200; });
  endless.reset();
  const Finished finished = program.wait();
  EXPECT_EQ(finished.status, 0) << finished.err;
}

TEST_F(InAHost, ASetUserIdProgramIgnoresItsCallersSocket) {
  // It goes to the system's usual socket, which must not be that of a real daemon.
  if (!mount_private("/run")) GTEST_SKIP() << "mounting a file system needs root";
  ASSERT_TRUE(mount_private("programs"));
  fs::copy_file(built("library-user"), "programs/user");
  Launch program = launch({path("programs/user"), "driver"});
  program.environment["KCACHE_LOG"] = "1";
  expect_success(program);
  EXPECT_EQ(figure("misses"), 1U);
  ASSERT_EQ(chmod("programs/user", 04755), 0);
  // Root's personal daemon would be its next choice.
  mkdir("/tmp/kcache-0", 0700);
  ASSERT_TRUE(mount_private("/tmp/kcache-0"));
  program.user = 4001;
  const Finished finished = run(program);
  // It compiles in-process if the machine has a toolkit in a usual place.
  EXPECT_THAT(finished.out + finished.err,
              ::testing::AnyOf(" not loaded\n", " loaded\n", HasSubstr("/run/kcache")));
  EXPECT_EQ(figure("hits"), 0U);
  for (const char* folder : {"programs", "/run", "/tmp/kcache-0"}) umount2(folder, MNT_DETACH);
}

TEST_F(InAHost, AProgramUnderGvisorCompiles) {
  SKIP_UNLESS_ROOT();
  const Strings gvisor{on_path("runsc"), "--root", path("runsc"), "--network=none", "--ignore-cgroups", "do"};
  Launch program = launch(gvisor + Strings{"/bin/true"});
  program.environment["PATH"] = "/usr/bin:/bin";
  if (const Finished trial = run(program); trial.status != 0)
    GTEST_SKIP() << "gVisor does not run here: " << trial.err;
  program.command = gvisor + Strings{built("library-user"), "timed"};
  expect_success(program);
}

TEST_F(InAHost, TwoHeadersOfOneNameAreNamedAsTheCause) {
  EXPECT_THAT(error_of(KCACHE_COMPILE_FAILED,
                       [&] { client_.compile(source(1).header("a.h", "").header("a.h", "int x;")); }),
              HasSubstr("two in-memory headers have the name \"a.h\""));
}

}  // namespace
}  // namespace kcache::lib_tests
