// What "cachectl run --summary" says of a program's compiles and links.

#include <sys/mount.h>

#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class PreloadSummary : public ReportTest {
 protected:
  // The program must succeed.
  static Json summary_of(const Launch& program, std::string* out = nullptr) {
    Finished finished;
    Json summary = summarize(program, finished);
    EXPECT_EQ(finished.status, 0) << finished.err;
    if (out != nullptr) *out = finished.out;
    return summary;
  }

  // One miss and then one hit, for which nothing compiles. Both print what a plain run does.
  void expect_warm(const Launch& program) const {
    const std::string plain = run(program).out;
    std::string out;
    EXPECT_EQ(counts(summary_of(program, &out)), "0 hit, 1 missed, 0 bypassed");
    EXPECT_EQ(out, plain);
    const uint64_t compiles = figure("compiles");
    EXPECT_EQ(counts(summary_of(program, &out)), "1 hit, 0 missed, 0 bypassed");
    EXPECT_EQ(out, plain);
    EXPECT_EQ(figure("compiles"), compiles);
  }

  std::string ptx_of(const std::string& name, const std::string& text) const {
    return write(name, direct(request_for("k.cu", text, {"-rdc=true"})).ptx);
  }

  Launch asking(const std::string& function, const Strings& options = {},
                const std::string& nvrtc = toolkit().libraries.front()) const {
    Launch program = python_client(Strings{"asking", nvrtc, function} + options);
    program.environment["LD_LIBRARY_PATH"] = fs::path(nvrtc).parent_path();
    return program;
  }

  static std::string newest_nvrtc() { return nvrtc_in(fetched("cuda-13.5") + "/nvidia").libraries.front(); }

  const std::string caller_ = "extern __device__ int f();\n__global__ void k(int* x) { *x = f(); }";
  const std::string callee_ = "__device__ int f() { return 1; }";
};

TEST_F(PreloadSummary, HasOneHitForALinkOfPtxThatCallsOtherPtx) {
  expect_warm(python_client(
      {"link", linker_library(), "named", ptx_of("caller.ptx", caller_), ptx_of("callee.ptx", callee_)}));
}

TEST_F(PreloadSummary, HasOneHitForALinkWithEmptyNames) {
  expect_warm(python_client({"link", linker_library(), "", ptx_of("whole.ptx", callee_ + caller_)}));
}

TEST_F(PreloadSummary, HasOneHitForALinkWithTheDeviceRuntimesArchive) {
  const std::string launching =
      ptx_of("launching.ptx", "__global__ void child() {}\n__global__ void parent() { child<<<1, 1>>>(); }");
  const std::string archive = toolkit().directory + "/libcudadevrt.a";
  for (const char* naming : {"named", "files"}) {
    expect_warm(python_client({"link", linker_library(), naming, launching, archive}));
  }
}

TEST_F(PreloadSummary, CountsALinkThatFailsAsABypassEachTime) {
  const Launch failing = python_client({"files", linker_library(), ptx_of("caller.ptx", caller_)});
  for (int turn = 0; turn < 2; ++turn) {
    const Json summary = summary_of(failing);
    EXPECT_EQ(counts(summary), "0 hit, 0 missed, 1 bypassed");
    EXPECT_EQ(summary["saved_milliseconds"], 0);
  }
}

TEST_F(PreloadSummary, NeverHasAHitOrSavedTimeForWhatMadeTheRealCompilerRun) {
  for (const Launch& program : {asking("GetPCHHeapSizeRequired"), asking("GetCUBINSize", {"--nonsense"})}) {
    for (int turn = 0; turn < 2; ++turn) {
      const Json summary = summary_of(program);
      EXPECT_EQ(counts(summary), "0 hit, 0 missed, 1 bypassed");
      EXPECT_EQ(summary["saved_milliseconds"], 0);
    }
  }
}

TEST_F(PreloadSummary, StaysWarmWhenAskedAboutPrecompiledHeadersOrTileIr) {
  restart_daemon({"--adopt", "anyone"});
  expect_warm(asking("GetPCHCreateStatus"));
  // With --pch too, the answer is that no header was precompiled in this process.
  std::string out;
  summary_of(asking("GetPCHCreateStatus", {"--pch"}));
  EXPECT_EQ(counts(summary_of(asking("GetPCHCreateStatus", {"--pch"}), &out)), "1 hit, 0 missed, 0 bypassed");
  EXPECT_EQ(out, run(asking("GetPCHCreateStatus")).out);
  Launch tiled = asking("GetTileIRSize", {"--enable-tile", "-std=c++20"}, newest_nvrtc());
  EXPECT_THAT(run(tiled).out, ::testing::MatchesRegex("0\n0 [1-9][0-9]+\n"));
  expect_warm(tiled);
}

TEST_F(PreloadSummary, HasAHitWithAutomaticPrecompiledHeadersInAFolderThatCannotBeWritten) {
  SKIP_UNLESS_MOUNTS();
  ASSERT_TRUE(mount_private("fixed", "", MS_RDONLY));
  Launch program = asking("GetCUBINSize", {"--pch"});
  program.directory = path("fixed");
  expect_warm(program);
  umount2("fixed", MNT_DETACH);
}

TEST_F(PreloadSummary, StaysWarmWithBundledHeadersAlsoWhenTheyHaveToBeInstalledAgain) {
  restart_daemon({"--adopt", "anyone"});
  const Launch program =
      asking("GetCUBINSize", {"--use-bundled-headers=" + path("bundled"), "-include=cuda/std/cstdint"},
             newest_nvrtc());
  expect_warm(program);
  fs::remove_all("bundled");
  EXPECT_EQ(counts(summary_of(program)), "1 hit, 0 missed, 0 bypassed");
  EXPECT_TRUE(fs::exists("bundled/cuda_fp16.h"));

  ASSERT_EQ(run(under_cache(program, {"--record", "run.toml"})).status, 0);
  fs::remove_all("bundled");
  report({"purge", "--all"});
  EXPECT_EQ(report({"warm", "run.toml", "--driver", "none"})["compiled"], 1);
}

TEST_F(PreloadSummary, SaysWhyATemporaryNameCannotHitWhereItIsNeeded) {
  Launch program = python_client({"temporary", toolkit().libraries.front()});
  program.environment["TMPDIR"] = root();
  EXPECT_EQ(summary_of(program)["temporary_names"], 0);
  EXPECT_EQ(counts(summary_of(program)), "1 hit, 0 missed, 0 bypassed");
  program.command.emplace_back("-G");
  EXPECT_THAT(run(under_cache(program, {"--summary"})).err,
              ::testing::ContainsRegex("1 miss has a program name that looks temporary.*need a fixed name"));
  program.command.back() = "-dlto";
  EXPECT_EQ(summary_of(program)["temporary_names"], 1);
}

TEST_F(PreloadSummary, TakesNoFixedNameForATemporaryOne) {
  Launch program = direct_launch(request_for("/project/tmpl_gemm.cu", callee_));
  program.environment["KCACHE_SOCKET"] = socket();
  const Json summary = summary_of(program);
  EXPECT_EQ(summary["misses"], 1);
  EXPECT_EQ(summary["temporary_names"], 0);
}

TEST_F(PreloadSummary, NamesTheCompilersThatItCouldNotReach) {
  const std::string ptxas = nvcc_toolkit() + "/bin/ptxas";
  const std::string ptx = ptx_of("k.ptx", callee_);
  fs::create_directories("triton/backends/nvidia/bin");
  fs::create_symlink(ptxas, "triton/backends/nvidia/bin/ptxas");
  const Launch triton = launch({path("triton/backends/nvidia/bin/ptxas"), "-arch=sm_90", ptx});
  EXPECT_EQ(summary_of(triton)["uncovered"], Json::array({{{"compiler", "Triton"}, {"count", 1}}}));
  EXPECT_EQ(run(under_cache(triton, {"--summary"})).err,
            "cachectl: Triton compiled 1 time outside the cache, as it does in a Python that runs with -S\n");
  EXPECT_EQ(summary_of(launch({ptxas, "--version"}))["uncovered"], Json::array());

  const std::string prefix = copy_programs();
  fs::remove(prefix + "/lib/libkcache.so.1");
  Launch broken = under_cache(launch({ptxas, "-arch=sm_90", ptx}), {"--summary"});
  broken.command.front() = prefix + "/bin/cachectl";
  EXPECT_EQ(run(broken).err,
            "cachectl: ptxas compiled 1 time outside the cache, as it could not load libkcache.so.1\n");
}

}  // namespace
}  // namespace kcache::testing
