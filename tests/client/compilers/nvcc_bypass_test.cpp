// The runs of nvcc that must not be stored, and that must still be what they are without kcache.

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadNvccBypass : public CompilerTest {
 protected:
  PreloadNvccBypass() {
    write("k.cu", value_kernel("#include \"value.h\""));
    write("value.h", define_value(1));
  }

  void expect_bypass(const Launch& launch, const Strings& outputs, const std::string& reason) const {
    const Json summary = compare_with_plain(launch, outputs);
    ASSERT_EQ(counts(summary), one_bypass) << reason;
    EXPECT_THAT(summary["bypasses"][0]["message"], HasSubstr(reason));
    EXPECT_EQ(report({"list"})["entries"], Json::array());
  }

  // Returns a process of this name below `top`, or zero.
  static pid_t find_below(pid_t top, const std::string& name) {
    for (const pid_t child : children_of(top)) {
      if (status_field(child, "Name") == name) return child;
      if (const pid_t found = find_below(child, name)) return found;
    }
    return 0;
  }

  // Starts a compile that takes seconds, and returns once all its headers have been read for the GPU.
  std::unique_ptr<Process> start_slow_compile(const Launch& launch) {
    write("k.cu", value_kernel("#include <cub/block/block_reduce.cuh>\n#include \"value.h\""));
    auto process = std::make_unique<Process>(launch);
    wait_until("cicc runs", [&] { return find_below(process->pid(), "cicc") != 0; });
    return process;
  }
};

TEST_F(PreloadNvccBypass, OfAFailingCompileHasItsStatusAndMessages) {
  write("value.h", "#define VALUE missing\n");
  expect_bypass(nvcc({"-cubin", "k.cu"}), {"k.cubin"}, "nvcc has failed");
  expect_bypass(nvcc({"-cubin", "absent.cu"}), {"absent.cubin"}, "\"absent.cu\" is not a readable file");
  expect_bypass(nvcc({"-cubin", "k.cu", "-o", "absent/out"}), {}, "nvcc has failed");
}

TEST_F(PreloadNvccBypass, OfWhatIsNotUnderstoodSaysWhy) {
  // The stages of the real nvcc are not counted again.
  expect_bypass(nvcc({"-c", "--keep", "k.cu"}), {"k.ptx"}, "the flag \"--keep\"");
  expect_bypass(nvcc({"-cubin", "--nonsense", "k.cu"}), {}, "the flag \"--nonsense\"");
  expect_bypass(nvcc({"-c", "-Xcompiler", "-MD,-MF,more.d", "k.cu"}), {"k.o"}, "also writes \"more.d\"");
  fs::create_symlink("target", "link");
  expect_bypass(nvcc({"-cubin", "k.cu", "-o", "link"}), {"target"}, "is not a plain file");
}

TEST_F(PreloadNvccBypass, OfWhatItsShellWouldExpand) {
  write("value.h", "");
  for (const Strings& flags : {Strings{"-DVALUE=$NUMBER"}, {"-Xcompiler", "-DVALUE=`echo${IFS}1`"}}) {
    Launch compile = nvcc(flags + Strings{"-cubin", "k.cu"});
    compile.environment["NUMBER"] = "41";
    expect_bypass(compile, {"k.cubin"}, "which nvcc's shell expands");
  }
  Launch compile = nvcc({"-cubin", "-DVALUE=1", "k.cu"});
  compile.environment.insert({{"PTXAS_FLAGS", "-O$LEVEL"}, {"LEVEL", "1"}});
  expect_bypass(compile, {"k.cubin"}, "the variable PTXAS_FLAGS");
}

TEST_F(PreloadNvccBypass, OfAResultThatIsStillBeingSuppliedEndsOnASignal) {
  const auto compile = start_slow_compile(under_cache(nvcc({"-cubin", "k.cu"})));
  daemon().signal(SIGSTOP);
  wait_until("nvcc has ended", [&] { return children_of(compile->pid()).empty(); });
  compile->signal(SIGTERM);
  EXPECT_NE(compile->wait().status, 0);
  daemon().signal(SIGCONT);
}

TEST_F(PreloadNvccBypass, OfAStageThatCannotBeObservedNamesIt) {
  fs::permissions(write("host", "#!/bin/sh\nexec g++ \"$@\"\n"), fs::perms::owner_all);
  expect_bypass(nvcc({"-cubin", "-ccbin", path("host"), "k.cu"}), {"k.cubin"}, path("host"));
}

TEST_F(PreloadNvccBypass, OfATimeMacroIsOnlyWhereOneIsExpanded) {
  for (const std::string macro : {"__DATE__", "__TIME__", "__TIMESTAMP__"}) {
    write("value.h", "#define VALUE sizeof(" + macro + ")\n");
    expect_bypass(nvcc({"-cubin", "k.cu"}), {"k.cubin"}, "__DATE__, __TIME__ or __TIMESTAMP__");
  }
  write("value.h", define_value(1) + "#define UNUSED __TIME__\n");
  expect_miss_then_hit(nvcc({"-cubin", "k.cu"}), {"k.cubin"});
}

TEST_F(PreloadNvccBypass, WithoutADaemonOrWhenSwitchedOff) {
  Launch compile = nvcc({"-cubin", "k.cu"});
  compile.environment["KCACHE_SOCKET"] = path("nobody.sock");
  expect_bypass(compile, {"k.cubin"}, "nobody.sock");
  compile.environment["KCACHE_DISABLE"] = "1";
  expect_bypass(compile, {"k.cubin"}, "KCACHE_DISABLE");
}

TEST_F(PreloadNvccBypass, OfAHeaderThatIsEditedDuringTheCompileEvenIfItIsPutBack) {
  const auto compile = start_slow_compile(under_cache(nvcc({"-cubin", "k.cu"}), {"--summary"}));
  write("value.h", define_value(2));
  write("value.h", define_value(1));
  const Finished finished = compile->wait();
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.err, HasSubstr("value.h\" changed during the compile"));
  EXPECT_EQ(report({"list"})["entries"], Json::array());
}

TEST_F(PreloadNvccBypass, OfACompileThatGetsASignalEndsAsNvccDoesAndLetsTheNextOneBuild) {
  Launch compile = nvcc({"-cubin", "k.cu"});
  compile.environment["TMPDIR"] = root();
  for (const int signal : {SIGTERM, SIGKILL}) {
    std::vector<int> statuses;
    for (const Launch& launch : {compile, under_cache(compile)}) {
      const auto process = start_slow_compile(launch);
      const pid_t stage = find_below(process->pid(), "cicc");
      process->signal(signal);
      statuses.push_back(process->wait().status);
      wait_until("cicc has ended", [&] {
        return status_field(stage, "Name").empty() || status_field(stage, "State").starts_with('Z');
      });
      EXPECT_FALSE(fs::exists("k.cubin"));
    }
    EXPECT_NE(statuses[0], 0);
    EXPECT_EQ(statuses[1], statuses[0]);
  }
  EXPECT_EQ(counts_of(compile), one_miss);
}

}  // namespace
}  // namespace kcache::testing
