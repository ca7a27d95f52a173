// What a hit of nvcc or ptxas gives, and who shares it.

#include <fcntl.h>
#include <sys/stat.h>

#include <list>

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadNvcc : public CompilerTest {
 protected:
  PreloadNvcc() {
    for (const std::string checkout : {"", "one/", "the/other/"}) {
      write(checkout + "k.cu", value_kernel("#include \"value.h\""));
      write(checkout + "include/value.h", define_value(1));
    }
  }

  // Compiles with absolute paths, as a build system does.
  Launch in_checkout(const std::string& checkout, const Strings& flags) const {
    return nvcc(flags + Strings{"-I" + path(checkout + "/include"), path(checkout + "/k.cu"), "-o",
                                path(checkout + "/out")},
                checkout);
  }
};

TEST_F(PreloadNvcc, WritesEachKindOfOutputUnderItsUsualName) {
  const std::pair<const char*, const char*> modes[] = {
      {"-c", "k.o"}, {"-dc", "k.o"}, {"-cubin", "k.cubin"}, {"-ptx", "k.ptx"}, {"-fatbin", "k.fatbin"}};
  for (const auto& [flag, output] : modes) {
    SCOPED_TRACE(flag);
    expect_miss_then_hit(nvcc({flag, "-Iinclude", "k.cu"}), {output});
  }
  const Json listed = report({"list", "--tool", "nvcc"});
  for (const Json& entry : listed["entries"]) EXPECT_THAT(entry["arch"], ::testing::AnyOf("", "sm_90"));
}

TEST_F(PreloadNvcc, MakesASharedLibraryFromSourcesThatCanBeLinkedAndCalled) {
  write("host.cu", "extern \"C\" int answer() { return 42; }\n");
  write("main.c", "int answer(void);\nint main(void) { return answer(); }\n");
  const Launch shared = nvcc({"-shared", "-Xcompiler", "-fPIC", "-Iinclude", "-L" + nvcc_toolkit() + "/lib",
                              "k.cu", "host.cu", "-o", "libk.so"});
  EXPECT_EQ(counts_of(shared), one_miss);
  const std::string built_first = read("libk.so");
  fs::remove("libk.so");
  EXPECT_EQ(counts_of(shared), one_hit);
  EXPECT_TRUE(read("libk.so") == built_first);
  EXPECT_EQ(access("libk.so", X_OK), 0);
  EXPECT_EQ(run(program({"/bin/sh", "-c", "gcc main.c ./libk.so && ./a.out"})).status, 42);
}

TEST_F(PreloadNvcc, IsCaughtThroughAShellAndThroughPath) {
  Launch shell = program({"/bin/sh", "-c", "nvcc -arch=sm_90 -cubin -Iinclude k.cu && echo done"});
  shell.environment["PATH"] += ":" + nvcc_toolkit() + "/bin";
  expect_miss_then_hit(shell, {"k.cubin"});
}

TEST_F(PreloadNvcc, ServesAnotherCheckoutWithItsOwnPathsInTheDependenciesAndWarnings) {
  for (const std::string checkout : {"one", "the/other"})
    write(checkout + "/include/value.h",
          define_value(1) + "#warning careful\n__device__ void f() { int unused; }\n");
  const Strings flags = {"-c", "-MD", "-MF", "out.d"};
  EXPECT_EQ(counts(compare_with_plain(in_checkout("one", flags), {"out", "out.d"})), one_miss);
  EXPECT_EQ(counts(compare_with_plain(in_checkout("the/other", flags), {"out.d"})), one_hit);
}

TEST_F(PreloadNvcc, KeepsCheckoutsApartWhereTheOutputHasTheirPathsOrAModuleId) {
  for (const Strings& flags :
       {Strings{"-cubin", "-lineinfo"}, {"-dc"}, {"-c", "-DNAMED"}, {"-ptx", "-DNAMED"}}) {
    SCOPED_TRACE(flags.front());
    for (const std::string checkout : {"one", "the/other"}) {
      write(checkout + "/include/value.h",
            "#ifdef NAMED\n#define VALUE printf(__FILE__)\n#else\n#define VALUE 1\n#endif\n#include "
            "<stdio.h>\n");
      EXPECT_EQ(counts(compare_with_plain(in_checkout(checkout, flags), {"out"})), one_miss);
    }
  }
}

TEST_F(PreloadNvcc, KeepsCheckoutsApartWhereTheOutputHasTheirPathsInAnotherForm) {
  const std::pair<const char*, Strings> cases[] = {
      {"#include <string>\nstd::string where() { return __FILE__; }", {"-c", "-O3"}},
      {"#include <string>\nstd::string where() { return __builtin_FILE(); }", {"-c", "-O3"}},
      {"__global__ void length(int* to) { *to = sizeof __FILE__; }", {"-cubin"}},
      {"#include <assert.h>\n__global__ void check(int* x) { assert(*x); }",
       {"-c", "-Xfatbin", "-compress-all"}},
      {"#include <assert.h>\n__global__ void check(int* x) { assert(*x); }",
       {"-cubin", "-Xcompiler", "-ffile-prefix-map=" + root() + "=."}},
      // nvcc leaves these to the host compiler, which shows no preprocessed source.
      {"void use(char*);\nvoid where() { char path[] = __FILE__; use(path); }", {"-c", "-x", "c++"}},
      {"const wchar_t* where = L\"\" __FILE__;", {"-c", "-x", "c++"}},
      {"void where(char* to) { __builtin_strcpy(to, __FILE__); }", {"-c", "-O2", "-x", "c++"}},
      {"const wchar_t* where = L\"\" __FILE__;", {"-c", "-MD", "-x", "c++"}},
  };
  for (const auto& [source, flags] : cases) {
    for (const std::string checkout : {"one", "the/other"}) {
      write(checkout + "/k.cu", source);
      EXPECT_EQ(counts_of(in_checkout(checkout, flags)), one_miss) << source;
    }
  }
}

TEST_F(PreloadNvcc, ServesAnotherCheckoutDespiteUnusedAssertionsAndFoldersInOptionFiles) {
  for (const std::string checkout : {"one", "the/other"}) {
    write(checkout + "/include/value.h",
          define_value(1) + "#include <assert.h>\ninline __device__ void unused(int x) { assert(x); }\n");
    write(checkout + "/flags", "-I" + path(checkout + "/include") + "\r\n");
    EXPECT_EQ(counts(compare_with_plain(in_checkout(checkout, {"-cubin", "-optf", "flags"}), {"out"})),
              checkout == "one" ? one_miss : one_hit);
  }
}

TEST_F(PreloadNvcc, RefusesAFlagOfTheHostCompilerEvenIfItWasStoredBehindXcompiler) {
  write("a.cpp", "int answer() { return 42; }\n");
  EXPECT_EQ(counts_of(nvcc({"-c", "-Xcompiler=-fPIC", "a.cpp"})), one_miss);
  EXPECT_EQ(counts(compare_with_plain(nvcc({"-c", "-fPIC", "a.cpp"}), {})), one_bypass);
}

TEST_F(PreloadNvcc, FollowsTheHomeFolderThatItsShellPutsInPlaceOfATilde) {
  write("one/include/value.h", define_value(2));
  for (const std::string home : {"one", "the/other"}) {
    Launch compile = nvcc({"-cubin", "-Xcompiler", "-I ~/include", "k.cu"});
    compile.environment["HOME"] = path(home);
    EXPECT_EQ(counts(compare_with_plain(compile, {"k.cubin"})), one_miss);
  }
}

TEST_F(PreloadNvcc, FollowsThePathMode) {
  for (const std::string mode : {"portable", "exact"}) {
    for (const std::string checkout : {"one", "the/other"}) {
      Launch compile = in_checkout(checkout, {"-cubin", mode == "portable" ? "-lineinfo" : "-O2"});
      compile.environment["KCACHE_PATHS"] = mode;
      EXPECT_EQ(counts_of(compile), mode == "portable" && checkout != "one" ? one_hit : one_miss) << mode;
    }
  }
}

TEST_F(PreloadNvcc, GivesObjectsOfEqualSourcesThatLinkTogether) {
  write("main.cpp", "int started = 0;\nint main() { return started; }\n");
  for (const std::string mode : {"-c", "-dc"}) {
    for (const std::string checkout : {"one", "the/other"}) {
      write(checkout + "/k.cu",
            "extern int started;\nnamespace { __device__ int counter; __global__ void count() { ++counter; } "
            "}\n"
            "static void (*volatile kernel)() = count;\nstatic int start = started += kernel != nullptr;\n");
      counts_of(nvcc({mode, "k.cu"}, checkout));
    }
    EXPECT_EQ(counts_of(nvcc({mode, "k.cu", "-o", "again.o"}, "one")), one_miss);
    EXPECT_EQ(counts_of(nvcc({mode, "k.cu"}, "one")), one_hit);
    const Finished linked =
        run(nvcc({"main.cpp", "one/k.o", "one/again.o", "the/other/k.o", "-L" + nvcc_toolkit() + "/lib"}));
    ASSERT_EQ(linked.status, 0) << linked.err;
    EXPECT_EQ(run(program({path("a.out")})).status, 3) << mode;
  }
}

TEST_F(PreloadNvcc, SharesAnObjectWithAModuleIdIfTwoOfItCouldNeverBeLinkedTogether) {
  for (const std::string checkout : {"one", "the/other"}) {
    write(checkout + "/k.cu",
          "namespace { __global__ void idle() {} }\nvoid start() { idle<<<1, 1>>>(); }\n");
    EXPECT_EQ(counts_of(in_checkout(checkout, {"-c"})), checkout == "one" ? one_miss : one_hit);
  }
}

TEST_F(PreloadNvcc, HasARefreshReportNothingThatTheCompilerVariesItself) {
  write("include/value.h",
        define_value(1) + "namespace { __global__ void idle() {} }\nvoid start() { idle<<<1, 1>>>(); }\n");
  // Without anything that other objects can see, the module id is made from the process id.
  write("hidden.cu",
        "namespace { __device__ int count; __global__ void idle() { ++count; } }\n"
        "static void (*volatile kernel)() = idle;\n");
  const Strings commands[] = {{"-c", "-MD", "-Xptxas", "-v", "k.cu"},
                              {"-dc", "k.cu"},
                              {"-cubin", "-lineinfo", "k.cu"},
                              {"-ptx", "k.cu"},
                              {"-fatbin", "-lineinfo", "k.cu"},
                              {"-shared", "-Xcompiler", "-fPIC", "-L" + nvcc_toolkit() + "/lib", "k.cu"},
                              {"-c", "-G", "k.cu"},
                              {"-c", "-g", "k.cu"},
                              {"-c", "hidden.cu"},
                              {"-dc", "hidden.cu"},
                              {"-fatbin", "hidden.cu"}};
  std::vector<Launch> launches;
  for (const Strings& command : commands) launches.push_back(nvcc(Strings{"-Iinclude"} + command));
  launches.push_back(program({ptxas_path(), "-arch=sm_90", "-v", "-lineinfo", "k.ptx"}));
  for (const Launch& launch : launches) {
    SCOPED_TRACE(::testing::PrintToString(launch.command));
    EXPECT_EQ(counts_of(launch), one_miss);
    Finished finished;
    const Json summary = summarize(launch, finished, {"--refresh"});
    EXPECT_EQ(counts(summary), one_miss);
    EXPECT_EQ(summary["differences"], Json::array());
  }
}

TEST_F(PreloadNvcc, HasARefreshOverlookACompileTimeOfAnotherLength) {
  const std::string host = make_program("host/g++", R"(
    int main(int count, char** given) {
      char time[9] = {0};
      if (strcmp(given[count - 1], "a.o") == 0 && read(0, time, 8) > 0) fprintf(stderr, "Compile time = %s ms\n", time);
      return execv("/usr/bin/g++", (given[0] = "/usr/bin/g++", given));
    })");
  write("a.cpp", "");
  for (const char* time : {"9.5", "10.5"}) {
    write("time", time);
    Finished finished;
    const Json summary =
        summarize(program({"/bin/sh", "-c", nvcc_path() + " -c a.cpp -o a.o -ccbin " + host + " <time"}),
                  finished, {"--refresh"});
    EXPECT_THAT(finished.err, HasSubstr(time));
    EXPECT_EQ(counts(summary), one_miss);
    EXPECT_EQ(summary["differences"], Json::array());
  }
}

TEST_F(PreloadNvcc, HasARefreshReportAndReplaceAResultThatHasChanged) {
  // This host compiler takes a value from its standard input, which no key covers.
  const std::string host = make_program("host/g++", R"(
    int main(int count, char** given) {
      char macro[] = "-DVALUE=0";
      char* all[1000] = {"/usr/bin/g++", macro};
      for (int at = 1; at < count; ++at) all[at + 1] = given[at];
      return pread(0, macro + 8, 1, 0) != 1 || execv(all[0], all);
    })");
  const std::string kernel = "namespace { __global__ void store(int* to) { *to = VALUE; } }\n";
  write("shown.cu", kernel + "void start() { store<<<1, 1>>>(nullptr); }\n");
  write("hidden.cu", kernel + "static void (*volatile kernel)(int*) = store;\n");
  for (const char* flags : {" -dc -g shown.cu", " -c hidden.cu"}) {
    SCOPED_TRACE(flags);
    const Launch compile =
        program({"/bin/sh", "-c", nvcc_path() + " -arch=sm_90 -o k.o -ccbin " + host + flags + " <value"});
    write("value", "1");
    EXPECT_EQ(counts_of(compile), one_miss);
    write("value", "2");
    Finished finished;
    EXPECT_THAT(summarize(compile, finished, {"--refresh"})["differences"].dump(), HasSubstr("output"));
    const std::string refreshed = read("k.o");
    EXPECT_EQ(counts_of(compile), one_hit);
    EXPECT_TRUE(read("k.o") == refreshed);
  }
}

TEST_F(PreloadNvcc, KeepsTheOrderOfMessagesInOneStreamAndInTwo) {
  write("include/value.h", define_value(1) + "#warning first\n__device__ void f() { int unused; }\n");
  const std::string command = nvcc_path() + " -arch=sm_90 -c -Xptxas -v -Iinclude k.cu";
  expect_miss_then_hit(program({"/bin/sh", "-c", command}), {"k.o"});
  expect_miss_then_hit(program({"/bin/sh", "-c", command + " 2>&1"}), {"k.o"});
}

TEST_F(PreloadNvcc, RunsOnceForEightRanks) {
  std::list<Process> ranks;
  for (int rank = 0; rank < 8; ++rank)
    ranks.emplace_back(under_cache(nvcc({"-c", "-Iinclude", "k.cu", "-o", std::to_string(rank) + ".o"})));
  for (Process& rank : ranks) EXPECT_EQ(rank.wait().status, 0);
  // Each run of nvcc puts its own process id into the object.
  for (int rank = 1; rank < 8; ++rank) EXPECT_TRUE(read(std::to_string(rank) + ".o") == read("0.o"));
  EXPECT_EQ(figure("misses"), 1U);
}

TEST_F(PreloadNvcc, RunsSideBySideForRanksWhoseHeadersDiffer) {
  const Launch blocked = in_checkout("one", {"-ptx"});
  const Launch other = in_checkout("the/other", {"-ptx"});
  write("one/include/value.h", "#include \"pipe\"\n");

  ASSERT_EQ(mkfifo("one/include/pipe", 0600), 0);
  const Process first(under_cache(blocked));
  // The first rank's compiler then reads from the pipe for as long as this end is open.
  Descriptor pipe;
  wait_until("the first rank compiles", [&] {
    pipe = Descriptor(open("one/include/pipe", O_WRONLY | O_NONBLOCK | O_CLOEXEC));
    return static_cast<bool>(pipe);
  });
  Process second(under_cache(other));
  wait_until("the second rank has ended", [&] { return !second.running(); });
  EXPECT_EQ(second.wait().status, 0);
  EXPECT_EQ(figure("misses"), 1U);
}

TEST_F(PreloadNvcc, HasExplainNameTheFileOrTheVariableThatCausedAMiss) {
  Launch compile = in_checkout("one", {"-cubin"});
  counts_of(compile);
  write("one/include/value.h", define_value(2));
  EXPECT_THAT(after_a_miss(compile, "explain"), HasSubstr(path("one/include/value.h")));
  compile.environment["CPATH"] = "/nowhere";
  EXPECT_THAT(after_a_miss(compile, "explain"), HasSubstr("the variable CPATH is new"));
  compile.environment["CPATH"] = "/elsewhere";
  EXPECT_THAT(after_a_miss(compile, "explain"), HasSubstr("the variable CPATH has changed"));
  compile.command.emplace_back("-use_fast_math");
  EXPECT_THAT(after_a_miss(compile, "explain"), HasSubstr("-use_fast_math"));
}

TEST_F(PreloadNvcc, IsALauncherForCmakeAndLeavesNinjaWithNothingToDo) {
  for (const std::string checkout : {"one", "the/other"}) {
    write(checkout + "/CMakeLists.txt",
          "cmake_minimum_required(VERSION 3.22)\nproject(k CUDA)\nadd_library(k k.cu)\n"
          "target_include_directories(k PRIVATE include)\n");
    const Finished configured =
        run(program({KCACHE_CMAKE, "-GNinja", "-Bbuild", "-DCMAKE_CUDA_COMPILER=" + nvcc_path(),
                     "-DCMAKE_CUDA_ARCHITECTURES=90", "-DCMAKE_CUDA_FLAGS=-L" + nvcc_toolkit() + "/lib",
                     "-DCMAKE_CUDA_COMPILER_LAUNCHER=" + built("cachectl") + ";run;--"},
                    checkout));
    ASSERT_EQ(configured.status, 0) << configured.err;
    const Launch ninja = program({on_path("ninja"), "-Cbuild"}, checkout);
    EXPECT_EQ(counts_of(ninja), checkout == "one" ? one_miss : one_hit);
    EXPECT_THAT(run(ninja).out, HasSubstr("no work to do"));
  }
  write("the/other/include/value.h", define_value(2));
  EXPECT_EQ(run(program({on_path("ninja"), "-Cbuild"}, "the/other")).status, 0);
  EXPECT_EQ(figure("misses"), 2U);
}

// The rules are like those that PyTorch writes for an extension.
TEST_F(PreloadNvcc, BuildsANinjaExtensionWithCutlassInTwoCheckoutsAndLinksIt) {
  std::vector<std::string> libraries;
  for (const std::string checkout : {"one", "the/other"}) {
    const std::string top = path(checkout);
    write(checkout + "/gemm.cu", must(read_file(sample("cutlass_gemm.cu"))));
    std::ostringstream rules;
    rules << "rule cuda_compile\n  depfile = $out.d\n  deps = gcc\n  command = " << nvcc_path()
          << " --generate-dependencies-with-compile --dependency-output $out.d -DTORCH_EXTENSION_NAME=gemm -I"
          << top << "/include -isystem " << fetched("cutlass") << "/cutlass_library/source/include"
          << " --expt-relaxed-constexpr -gencode=arch=compute_80,code=sm_80 --compiler-options '-fPIC' "
             "-std=c++17 -c $in -o $out\n"
          << "rule link\n  command = c++ $in -shared -Wl,--no-undefined " << nvcc_toolkit()
          << "/lib/libcudart.so.13 -o $out\n"
          << "build gemm.o: cuda_compile " << top << "/gemm.cu\nbuild k.o: cuda_compile " << top << "/k.cu\n"
          << "build gemm.so: link gemm.o k.o\n";
    write(checkout + "/build/build.ninja", rules.str());
    const Launch ninja = program({on_path("ninja")}, checkout + "/build");
    EXPECT_EQ(counts_of(ninja),
              checkout == "one" ? "0 hit, 3 missed, 0 bypassed" : "3 hit, 0 missed, 0 bypassed");
    EXPECT_THAT(run(ninja).out, HasSubstr("no work to do"));
    libraries.push_back(read(checkout + "/build/gemm.so"));
  }
  EXPECT_TRUE(libraries[0] == libraries[1]);
}

TEST_F(PreloadNvcc, ServesPtxasWhateverItsTemporaryFilesAreCalled) {
  ASSERT_EQ(run(nvcc({"-ptx", "-Iinclude", "k.cu"})).status, 0);
  const auto assemble = [&](const std::string& name, const std::string& ptx) {
    return counts(
        compare_with_plain(program({ptxas_path(), write("tmp/" + name, ptx), "-o", path("tmp/out" + name),
                                    "-arch=sm_90", "--warn-on-spills", "-v"}),
                           {"tmp/out" + name}));
  };
  EXPECT_EQ(assemble("a", read("k.ptx")), one_miss);
  EXPECT_EQ(assemble("b", read("k.ptx")), one_hit);
  EXPECT_EQ(assemble("a", read("k.ptx") + ".visible .entry more() { ret; }\n"), one_miss);
  EXPECT_EQ(assemble("a", "nonsense"), one_bypass);
}

}  // namespace
}  // namespace kcache::testing
