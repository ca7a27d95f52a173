// A process exits or forks while a thread of the library's is inside a compiler.

#include "tests/client/library/library_test.hpp"

namespace kcache::lib_tests {
namespace {

using ::testing::StartsWith;

class WithASlowCompiler : public LibraryTest {
 protected:
  // No daemon is started, so every compile runs in the process.
  void SetUp() override {
    const std::string stand_in = must(read_file(built("../tests/libslow_ending_nvrtc.so")));
    for (const std::string name : {"libnvrtc.so.13", "libnvrtc-builtins.so.13.0", "libnvfatbin.so.13"})
      write("slow/" + name, stand_in);
  }

  // Runs library-user, and returns the steps that the stand-in has printed.
  std::string steps_of(const std::string& mode, const Strings& arguments, int status = 0) const {
    for (const char* step : {"compile", "fatbin", "thread-end"}) fs::remove(path(step));
    const Finished finished = run(launch(Strings{built("library-user"), mode, path("slow")} + arguments));
    EXPECT_EQ(finished.status, status) << finished.err;
    return finished.out;
  }
};

TEST_F(WithASlowCompiler, NoThreadOfTheLibraryIsStillEndingWhenTheProcessExits) {
  EXPECT_THAT(steps_of("started", {"--use-bundled-headers=" + path("headers")}),
              StartsWith("headers\nthread-end\ncompile\nthread-end\nexit\n"));
}

TEST_F(WithASlowCompiler, AnExitOnAnyThreadWaitsBeforeTheCompilersHandlersRun) {
  for (const std::string deed : {"return", "exit"}) {
    SCOPED_TRACE(deed);
    EXPECT_THAT(steps_of("interrupt", {"compile", deed}), StartsWith("compile\nthread-end\n"));
    EXPECT_THAT(steps_of("interrupt", {"fatbin", deed}),
                StartsWith("compile\nthread-end\nfatbin\nthread-end\nexit\n"));
  }
}

TEST_F(WithASlowCompiler, AHandlerThatIsRegisteredWhileAnExitWaitsRunsBeforeOlderOnes) {
  for (const std::string deed : {"return", "exit"}) {
    write("late-handler", "");
    // The older handlers are those of the compile's start, and of loading NVRTC and its built-ins.
    EXPECT_EQ(steps_of("interrupt", {"compile", deed}),
              "compile\nthread-end\nexit of the newest handler\nexit\nexit\nexit\n")
        << deed;
  }
}

TEST_F(WithASlowCompiler, AnExitOnAnyThreadWaitsForTheLoadingBeforeItRunsTheHandlersOfThat) {
  write("slow-load", "");
  EXPECT_THAT(steps_of("interrupt", {"load", "exit"}), StartsWith("load\n"));
}

TEST_F(WithASlowCompiler, AnExitByTheCompilerDoesNotWaitForItself) {
  EXPECT_THAT(steps_of("started", {"-DGIVE_UP"}, 3), StartsWith("exit\n"));
}

TEST_F(WithASlowCompiler, AForkWhileAThreadEndsLeavesCompilingPossibleAlsoInAChild) {
  EXPECT_THAT(steps_of("interrupt", {"thread-end", "fork"}), HasSubstr("the child has compiled\n"));
}

}  // namespace
}  // namespace kcache::lib_tests
