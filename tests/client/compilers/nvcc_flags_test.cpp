// Which flags and ways of starting nvcc are cached, and which differences between them cause no miss.

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/text.hpp"
#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadNvccFlags : public CompilerTest {
 protected:
  PreloadNvccFlags() {
    write("k.cu", value_kernel(define_value(1)));
    // nvcc takes far less time for a source that is not CUDA.
    write("a.cpp", "int answer() { return 42; }\n");
  }
};

TEST_F(PreloadNvccFlags, OfEachReleaseAreKnownOrRefusedOnPurpose) {
  const std::set<std::string> refused = {
      // These only ask.
      "--dryrun", "--generate-dependencies", "--generate-nonsystem-dependencies", "--help", "--list-gpu-arch",
      "--list-gpu-code", "--preprocess", "--version", "--fdevice-syntax-only", "--cuda",
      // These link or run.
      "--archive-options", "--archiver-binary", "--augment-host-linker-script", "--device-link",
      "--host-linker-script", "--lib", "--link", "--nvprune-options", "--prune", "--relocatable-link",
      "--run", "--run-args",
      // These write or remove further files, or print the names of temporary ones.
      "--clean-targets", "--fdevice-time-trace", "--fdevice-time-trace-granularity", "--keep", "--keep-dir",
      "--save-temps", "--time", "--verbose", "--verbose2",
      // These are for Windows and QNX.
      "--dependency-drive-prefix", "--drive-prefix", "--force-cl-env-setup", "--input-drive-prefix",
      "--qpp-config", "--use-local-env"};
  // The value is a number, or the name of an option file.
  write("1", "");
  std::set<std::string> tried;
  for (const char* release : {"nvcc", "nvcc-13.5"}) {
    const std::string help = run(program({fetched(release) + "/nvidia/cu13/bin/nvcc", "--help"})).out;
    const std::regex option(R"(\n(--[\w-]+) *([<{[].*[>}\].])? *\((-[\w-]+)\))");
    for (std::sregex_iterator one(help.begin(), help.end(), option), end; one != end; ++one) {
      if (refused.contains((*one)[1])) continue;
      for (const std::string& name : {one->str(1), one->str(3)}) {
        if (!tried.insert(name).second) continue;
        // The help forgets the value of one option.
        const bool has_value = (*one)[2].matched || (*one)[1] == "--dependency-output";
        const Strings flag = has_value ? Strings{name, "1"} : Strings{name};
        // kcache reads all flags before it looks for the source.
        Launch launch = nvcc(flag + Strings{"-c", "absent.cu"});
        launch.environment["KCACHE_LOG"] = "1";
        EXPECT_THAT(run(under_cache(launch)).err, HasSubstr("\"absent.cu\" is not a readable file")) << name;
      }
    }
  }
  EXPECT_GT(tried.size(), 200U);
}

TEST_F(PreloadNvccFlags, ThatChooseOtherOutputsAndFoldersHit) {
  fs::create_directory("objects");
  expect_miss_then_hit(nvcc({"-c", "-MD", "-odir", "objects", "a.cpp"}), {"objects/a.o", "objects/a.d"});
  expect_miss_then_hit(nvcc({"-optix-ir", "k.cu"}), {"k.optixir"});
  for (const char* expected : {one_miss, one_hit}) {
    EXPECT_EQ(counts_of(nvcc({"-ltoir", "-dlto", "k.cu"})), expected);
    EXPECT_TRUE(fs::remove("k.ltoir"));
  }
  expect_miss_then_hit(nvcc({"-c", "-objtemp", "k.cu", "-o", "objects/k.o"}), {"objects/k.o"});
  EXPECT_TRUE(fs::is_empty("objects"));
  expect_counts(nvcc({"-c", "-objtemp", "k.cu", "-o", "objects/other.o"}), {"objects/other.o"}, one_miss);
}

TEST_F(PreloadNvccFlags, ThatAreForwardedHit) {
  expect_miss_then_hit(nvcc({"-forward-unknown-to-host-compiler", "-pipe", "-g1", "-ggdb", "-pedantic",
                             "--sysroot=/", "-march=native", "-c", "a.cpp"}),
                       {"a.o"});
}

TEST_F(PreloadNvccFlags, UnderBazelOrAJobServerHit) {
  Launch bazel = nvcc({"-c", "-g", "a.cpp"});
  bazel.environment["PWD"] = "/proc/self/cwd";
  expect_miss_then_hit(bazel, {"a.o"});
  for (const std::string jobs : {"first", "second"}) {
    ASSERT_EQ(mkfifo(jobs.c_str(), 0600), 0);
    const Descriptor tokens(open(jobs.c_str(), O_RDWR | O_CLOEXEC));
    write_all(tokens.get(), "++++");
    Launch make = nvcc({"-ptx", "--jobserver", "--threads", "2", "k.cu"});
    make.environment["MAKEFLAGS"] = "-j4 --jobserver-auth=fifo:" + path(jobs);
    expect_counts(make, {"k.ptx"}, jobs == "first" ? one_miss : one_hit);
  }
}

TEST_F(PreloadNvccFlags, ThatChangeNoOutputCauseNoMiss) {
  const Strings flags = {"-cubin", "-MD", "-MT", "rule", "-MF", "k.d", "k.cu"};
  EXPECT_EQ(counts_of(nvcc(flags)), one_miss);
  expect_counts(nvcc(flags + Strings{"--threads=3"}), {"k.cubin", "k.d"}, one_hit);
  EXPECT_EQ(counts_of(nvcc(flags + Strings{"-o", "one"})), one_miss);
  expect_counts(nvcc(flags + Strings{"-o", path("two")}), {"two", "k.d"}, one_hit);
  expect_counts(nvcc(flags + Strings{"--threads=many"}), {}, one_bypass);

  Launch linked = nvcc(flags);
  fs::create_symlink(nvcc_toolkit(), "a-link-to-the-toolkit-with-a-name-that-is-longer");
  linked.command[0] = path("a-link-to-the-toolkit-with-a-name-that-is-longer/bin/nvcc");
  expect_counts(linked, {"k.cubin", "k.d"}, one_hit);
}

TEST_F(PreloadNvccFlags, MissForAFolderOfLibrariesOnlyIfAStageLoadsOne) {
  Launch compile = nvcc({"-c", "a.cpp"});
  EXPECT_EQ(counts_of(compile), one_miss);
  write("libraries/libunrelated.so.1", "");
  compile.environment["LD_LIBRARY_PATH"] = path("libraries");
  expect_counts(compile, {"a.o"}, one_hit);
  const std::string library(trimmed(run(program({on_path("gcc"), "-print-file-name=libm.so.6"})).out));
  for (const std::string folder : {"libraries", "tuned/glibc-hwcaps/x86-64-v2"}) {
    fs::create_directories(folder);
    fs::copy_file(library, folder + "/libm.so.6");
    compile.environment["LD_LIBRARY_PATH"] = path(folder.substr(0, folder.find('/')));
    EXPECT_EQ(counts_of(compile), one_miss) << folder;
  }
}

TEST_F(PreloadNvccFlags, BehindCcacheOrAScriptCountOnce) {
  const auto shell = [&](const std::string& command) {
    return program({"/bin/sh", "-c", "rm -rf empty; export HOME=$PWD CCACHE_DIR=$PWD/empty; " + command});
  };
  expect_miss_then_hit(shell("ccache " + nvcc_path() + " -c k.cu -o k.o"), {"k.o"});

  fs::create_directory("links");
  fs::create_symlink(on_path("ccache"), "links/gcc");
  expect_miss_then_hit(shell("PATH=$PWD/links:$PATH " + nvcc_path() + " -c a.cpp"), {"a.o"});

  fs::create_directories("renamed/bin");
  fs::copy_file(nvcc_path(), "renamed/bin/nvcc.real");
  fs::copy_file(nvcc_path() + ".profile", "renamed/bin/nvcc.profile");
  fs::permissions(write("renamed/bin/nvcc", "#!/bin/sh\nexec \"$0.real\" \"$@\"\n"), fs::perms::owner_all);
  expect_miss_then_hit(program({path("renamed/bin/nvcc"), "-c", "a.cpp"}), {"a.o"});
}

TEST_F(PreloadNvccFlags, OfAPtxasThatTritonIsToldToUseAreNotCountedBesideItsKernel) {
  Launch python =
      program({fetched("triton") + "/interpreter", source_file("tests/frameworks/triton_kernels.py"), "1"});
  python.environment.insert({{"PYTHONPATH", fetched("triton")},
                             {"TRITON_CACHE_DIR", path("triton")},
                             {"TRITON_PTXAS_PATH", ptxas_path()}});
  Finished finished;
  const Json summary = summarize(python, finished);
  EXPECT_EQ(counts(summary), one_miss) << finished.err << summary;
  EXPECT_EQ(summary["uncovered"], Json::array());
}

}  // namespace
}  // namespace kcache::testing
