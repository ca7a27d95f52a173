// The ways in which programs come by NVRTC, under "cachectl run".

#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class PreloadLoading : public DaemonTest {
 protected:
  // Returns the summary. The program must print what it does without kcache.
  static std::string summary_of(const Launch& program) {
    const Finished plain = run(program);
    EXPECT_EQ(plain.status, 0) << plain.err;
    const Finished finished = run(under_cache(program, {"--summary"}));
    EXPECT_EQ(std::tie(finished.status, finished.out), std::tie(plain.status, plain.out)) << finished.err;
    return finished.err;
  }

  static void expect_miss_then_hit(const Launch& program) {
    EXPECT_THAT(summary_of(program), HasSubstr("0 hits, 1 miss, 0 joined, 0 bypassed"));
    EXPECT_THAT(summary_of(program), HasSubstr("1 hit, 0 misses, 0 joined, 0 bypassed"));
  }

  Launch without_search_path(const Strings& arguments) const {
    Launch program = python_client(arguments);
    program.environment.erase("LD_LIBRARY_PATH");
    return program;
  }

  void patch(const Strings& arguments) const {
    const Finished patched = run(launch(Strings{on_path("patchelf")} + arguments));
    ASSERT_EQ(patched.status, 0) << patched.err;
  }

  std::string copy(const std::string& from, const std::string& to) const {
    return write(to, must(read_file(from)));
  }

  const std::string nvrtc_ = toolkit().libraries.front();
  const std::string builtins_ = toolkit().libraries.back();
};

TEST_F(PreloadLoading, CachesForAPluginWhoseNvrtcWasRenamedByAuditwheel) {
  restart_daemon({"--adopt", "anyone"});
  const std::string renamed = "libnvrtc-1a2b3c4d.so.13";
  patch({"--set-soname", renamed, copy(nvrtc_, "libs/" + renamed)});
  copy(builtins_, "libs/" + file_name(builtins_));
  patch({"--replace-needed", "libnvrtc.so.13", renamed, copy(built("../tests/libplugin.so"), "plugin.so")});
  Launch program = python_client({"plugin", path("plugin.so")});
  program.environment["LD_LIBRARY_PATH"] = path("libs");
  expect_miss_then_hit(program);
}

TEST_F(PreloadLoading, CachesUnderBuiltinsInAnotherFolderAsUnderNix) {
  restart_daemon({"--adopt", "anyone"});
  copy(builtins_, "other/" + file_name(builtins_));
  patch({"--set-rpath", path("other"), copy(nvrtc_, "own/libnvrtc.so.13")});
  const Launch program = without_search_path({"ctypes", path("own/libnvrtc.so.13")});
  expect_miss_then_hit(program);
  write("other/" + file_name(builtins_), must(read_file(builtins_)) + "another release");
  expect_miss_then_hit(program);
}

TEST_F(PreloadLoading, CachesUnderLinksToFilesOfOtherNamesAsUnderBazel) {
  fs::create_directory("runfiles");
  fs::create_symlink(copy(nvrtc_, "by-content/1234"), "runfiles/libnvrtc.so.13");
  fs::create_symlink(copy(builtins_, "by-content/5678"), "runfiles/" + file_name(builtins_));
  Launch program = python_client({"ctypes", "libnvrtc.so.13"});
  program.environment["LD_LIBRARY_PATH"] = path("runfiles");
  expect_miss_then_hit(program);
  program.environment["LD_PRELOAD"] = path("runfiles/" + file_name(builtins_));
  EXPECT_THAT(summary_of(program), HasSubstr("1 hit,"));
}

TEST_F(PreloadLoading, LeavesCuda11AloneAndSaysThatItIsNotSupported) {
  const std::string folder = fetched("cuda-11") + "/nvidia/cuda_nvrtc/lib";
  Launch program = python_client({"ctypes", folder + "/libnvrtc.so.11.2"});
  program.environment["LD_LIBRARY_PATH"] = folder;
  EXPECT_THAT(summary_of(program), HasSubstr("1 bypassed: CUDA 11 is not supported"));
}

TEST_F(PreloadLoading, KeepsAnotherHookOfDlsymWorkingInEitherOrder) {
  const std::string hook = built("../tests/libdlsym_hook.so");
  Launch program = python_client({"hooked", nvrtc_});
  program.environment["LD_PRELOAD"] = hook;
  EXPECT_THAT(summary_of(program), HasSubstr("1 bypassed: the program reached NVRTC past kcache"));
  program.environment["LD_PRELOAD"] =
      fs::canonical(built("../lib/libkcache-preload.so")).string() + ":" + hook;
  const Finished finished = run(under_cache(program, {"--summary"}));
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.err, HasSubstr("0 hits, 1 miss, 0 joined, 0 bypassed"));
}

TEST_F(PreloadLoading, CountsTheCompilesOfADeeplyBoundPlugin) {
  const std::string plugin = built("../tests/libopening_plugin.so");
  expect_miss_then_hit(python_client({"plugin", plugin}));
  EXPECT_THAT(summary_of(python_client({"plugin", plugin, "deep"})),
              HasSubstr("1 bypassed: the program reached NVRTC past kcache"));
}

}  // namespace
}  // namespace kcache::testing
