// "cachectl run --ptx", on the stand-in driver. Its GPU is sm_90 and the PTX is for sm_75, so the
// architecture of what is launched tells whether the driver got a cubin.

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadPtx : public CompilerTest {
 protected:
  Launch on_stand_in(const Strings& command) const {
    Launch launch = program(command);
    launch.environment["LD_LIBRARY_PATH"] = built("../tests/gpu_driver");
    launch.environment["STAND_IN_GPUS"] = "90";
    launch.environment["CUDA_HOME"] = nvcc_toolkit();
    return launch;
  }

  Launch loading(const std::string& function, const Strings& options = {}) const {
    return on_stand_in(Strings{built("load-ptx"), "linked", function, ptx_} + options);
  }

  static void expect_cubin(const Launch& launch, const std::string& expected) {
    Finished finished;
    const Json summary = summarize(launch, finished, {"--ptx"});
    EXPECT_EQ(counts(summary), expected) << summary["bypasses"];
    EXPECT_EQ(finished.out + finished.err, "launched code for sm_90\n");
  }

  static void expect_ptx(const Launch& launch, const std::string& reason) {
    Finished finished;
    const Json summary = summarize(launch, finished, {"--ptx"});
    EXPECT_EQ(finished.out + finished.err, run(launch).out) << reason;
    ASSERT_EQ(summary["bypassed"], 1) << reason;
    EXPECT_THAT(summary["bypasses"][0]["message"], HasSubstr(reason));
  }

  std::string ptx_ = sample("store.ptx");
};

TEST_F(PreloadPtx, ReachesTheDriverAsACubinInEachWayThatTheGpuCheckTries) {
  Launch check =
      on_stand_in({source_file("tests/gpu_check/check_ptx.sh"), ptx_, root(), "launched code for sm_90"});
  check.environment["PATH"] += ":" + built("");
  const Finished finished = run(check);
  EXPECT_EQ(finished.status, 0) << finished.out << finished.err;
}

TEST_F(PreloadPtx, IsLeftAloneWithoutTheFlagAndSoIsACubin) {
  EXPECT_EQ(run(under_cache(loading("cuModuleLoadData"))).out, "launched code for sm_75\n");
  ASSERT_EQ(run(program({ptxas_path(), "-arch=sm_90", ptx_, "-o", "k.cubin"})).status, 0);
  ptx_ = path("k.cubin");
  expect_cubin(loading("cuModuleLoadData"), "0 hit, 0 missed, 0 bypassed");
}

TEST_F(PreloadPtx, IsCompiledWithTheJitOptionsAndForItsTargetsExtensions) {
  expect_cubin(loading("cuModuleLoadDataEx"), one_miss);
  expect_cubin(loading("cuModuleLoadDataEx", {"7=4", "12=0", "6=100"}), one_hit);
  for (const auto& [option, flag] :
       {std::pair("0=32", "--maxrregcount=32"), {"7=1", "--opt-level=1"}, {"13=1", "--generate-line-info"}}) {
    EXPECT_THAT(after_a_miss(loading("cuModuleLoadDataEx", {option}), "show", {"--ptx"}), HasSubstr(flag));
    expect_cubin(loading("cuLibraryLoadData", {option}), one_hit);
  }
  ptx_ =
      write("own.ptx", ".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry store() { ret; }\n");
  expect_cubin(loading("cuModuleLoadData"), one_miss);
}

TEST_F(PreloadPtx, GoesToTheDriverUnchangedUnlessACubinIsExact) {
  expect_ptx(loading("cuModuleLoadDataEx", {"1=64"}), "the JIT option 1");
  expect_ptx(loading("cuLibraryLoadData", {"12=1"}), "the JIT option 12");
  const std::tuple<const char*, const char*, const char*, const char*> cases[] = {
      {"cuModuleLoadData", "STAND_IN_DRIVER", "12090", "there is no ptxas of CUDA 12.9 or earlier"},
      {"cuModuleLoadData", "CUDA_FORCE_PTX_JIT", "1", "CUDA_FORCE_PTX_JIT is set"},
      {"cuModuleLoadData", "STAND_IN_GPUS", "990", "ptxas has failed"},
      {"cuLibraryLoadData", "STAND_IN_GPUS", "86,90", "several architectures"},
      {"cuModuleLoadDataEx", "STAND_IN_REFUSES_CUBINS", "1", "the driver has refused the cubin"}};
  for (const auto& [function, variable, value, reason] : cases) {
    // The option is the size of the error log, which the driver must get again after it has refused a cubin.
    Launch launch = loading(function, {"6=100"});
    launch.environment[variable] = value;
    expect_ptx(launch, reason);
  }
  ptx_ = write("broken.ptx", ".version 7.0\n.target sm_75\nnonsense");
  expect_ptx(loading("cuModuleLoadData"), "ptxas has failed");
}

}  // namespace
}  // namespace kcache::testing
