// What a program does that kcache cannot serve must work as it does without kcache.

#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class PreloadedProgram : public ReportTest {
 protected:
  Launch calling(const Strings& arguments) const {
    return nvrtc_user(
        Strings{fetched("python") + "/interpreter", source_file("tests/frameworks/unknown_calls.py")} +
        arguments);
  }

  // Runs the program cold and warm, and returns the last summary.
  static Json expect_as_plain(const Launch& program) {
    const Finished plain = run(program);
    EXPECT_EQ(plain.status, 0) << plain.err;
    Json summary;
    for (int round = 0; round < 2; ++round) {
      Finished cached;
      summary = summarize(program, cached);
      EXPECT_EQ(std::tie(cached.status, cached.out, cached.err),
                std::tie(plain.status, plain.out, plain.err));
    }
    return summary;
  }

  // Makes the file "main".
  void compile_c(const std::string& compiler, const Strings& flags, const std::string& source) const {
    Launch command = launch(Strings{on_path(compiler), write("main.c", source), "-o", "main"} + flags);
    command.environment["PATH"] = environment_value("PATH");
    EXPECT_EQ(run(command).status, 0);
  }

  const std::string nvrtc_ = toolkit().libraries.front();
};

TEST_F(PreloadedProgram, CallsNvrtcAsCudnnDoesAndNothingOfItIsStored) {
  const Launch program = calling({"as_cudnn", nvrtc_});
  EXPECT_EQ(expect_as_plain(program)["uncovered"],
            Json::array({{{"compiler", "cuDNN or cuBLASLt"}, {"count", 1}}}));
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("--keep ~/.nv/ComputeCache"));
  EXPECT_EQ(figure("entries"), 0);
}

TEST_F(PreloadedProgram, LooksUpANewerFunctionWhichFindsItsProgramCompiled) {
  const Json summary = expect_as_plain(calling({"newer", nvrtc_, built("../tests/libnewer_nvrtc.so")}));
  EXPECT_THAT(summary["bypasses"].dump(), HasSubstr("nvrtcGetNewerSize"));
}

TEST_F(PreloadedProgram, IsLinkedToANewerFunctionWhichFindsItsProgramCompiled) {
  const Json summary = expect_as_plain(python_client({"plugin", built("../tests/libnewer_plugin.so")}));
  EXPECT_THAT(summary["bypasses"].dump(), HasSubstr("nvrtcGetNewerSize"));
}

TEST_F(PreloadedProgram, GetsTheRealLibrarysAnswerIfKcacheThrows) {
  // The real nvJitLink crashes on such an input.
  compile_c("cc", {"-shared", "-fPIC"}, R"(
      static int calls;
      int nvJitLinkCreate(void** link) { *link = &calls; return 0; }
      int nvJitLinkAddData() { return ++calls; }
      int nvJitLinkComplete() { return ++calls; })");
  expect_as_plain(calling({"oversized", path("main")}));
}

TEST_F(PreloadedProgram, RunsIfItIsLinkedToMusl) {
  compile_c("musl-gcc", {}, R"(
      #include <dlfcn.h>
      #include <stdio.h>
      #include <time.h>
      int main(void) {
        const time_t start = 86400;
        printf("%d %d %s", dlsym(RTLD_DEFAULT, "puts") == (void*)puts, dlsym(RTLD_NEXT, "nvrtcCreateProgram") == 0, ctime(&start));
      })");
  // What the constructors find in their registers depends on where the libraries happen to lie.
  for (int round = 0; round < 20; ++round) {
    const Finished finished = run(under_cache(launch({path("main")}), {"--ptx"}));
    ASSERT_EQ(std::tie(finished.status, finished.out, finished.err),
              std::tuple(0, "1 1 Fri Jan  2 00:00:00 1970\n", ""));
  }
}

}  // namespace
}  // namespace kcache::testing
