// What a hit of GCC or Clang gives, who shares it, and which runs are left alone.

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

class PreloadGcc : public CompilerTest, public ::testing::WithParamInterface<const char*> {
 protected:
  PreloadGcc() {
    write_everywhere("a.cpp", "#include \"value.h\"\nextern \"C\" int answer() { return VALUE; }\n");
    write_everywhere("include/value.h", define_value(1));
  }

  void write_everywhere(const std::string& name, const std::string& content) const {
    for (const std::string checkout : {"", "one/", "two/"}) write(checkout + name, content);
  }

  static bool is_clang() { return std::string(GetParam()) == "clang++"; }

  Launch compiler(const Strings& arguments, const std::string& folder = "") const {
    return program(Strings{on_path(GetParam())} + arguments, folder);
  }

  Launch shell(const std::string& command, const std::string& folder = "") const {
    return program({"/bin/sh", "-c", std::regex_replace(command, std::regex("CXX"), GetParam())}, folder);
  }

  // Compiles with absolute paths and another home, as a JIT extension does in a new container.
  Launch in_checkout(const std::string& checkout, const Strings& flags) const {
    const std::string top = path(checkout);
    Launch launch =
        compiler(flags + Strings{"-I" + top + "/include", top + "/a.cpp", "-o", top + "/out"}, checkout);
    launch.environment["HOME"] = top;
    return launch;
  }

  static void expect_bypass(const Launch& launch, const Strings& outputs, const std::string& reason) {
    const Json summary = compare_with_plain(launch, outputs);
    EXPECT_EQ(counts(summary), one_bypass) << reason;
    EXPECT_THAT(summary["bypasses"].dump(), HasSubstr(reason));
  }
};

TEST_P(PreloadGcc, WritesObjectsLibrariesAndDependenciesUnderTheirUsualNames) {
  write("flags", "-Iinclude \"-DWORDS=two words\"\n-c a.cpp");
  expect_miss_then_hit(compiler({"-c", "-MD", "-Iinclude", "a.cpp"}), {"a.o", "a.d"});
  expect_miss_then_hit(compiler({"@flags", "-MMD", "-MP", "-MT", "rule", "-MF", "deps", "-oout"}),
                       {"out", "deps"});
  expect_miss_then_hit(compiler({"-shared", "-fPIC", "-Iinclude", "a.cpp"}), {"a.out"});
  EXPECT_EQ(report({"list", "--tool", is_clang() ? "clang" : "gcc"})["entries"].size(), 3U);
}

TEST_P(PreloadGcc, ServesAnotherCheckoutWithItsOwnPathsInTheDependenciesAndWarnings) {
  write_everywhere("include/value.h", define_value(1) + "#warning careful\n#include <assert.h>\n" +
                                          "inline void unused(int x) { assert(x); }\n");
  for (const Strings& flags : {Strings{"-c", "-fdiagnostics-color=always"}, {"-shared", "-fPIC", "-O2"}}) {
    expect_counts(in_checkout("one", flags + Strings{"-MMD", "-MF", "rule"}), {"out", "rule"}, one_miss);
    expect_counts(in_checkout("two", flags + Strings{"-MMD", "-MF", "rule"}), {"out", "rule"}, one_hit);
  }
}

// This is how PyTorch's headers learn where they are called.
constexpr const char* place_class = R"(
struct Place {
  const char* file;
  static constexpr Place current(const char* file = __builtin_FILE()) { return {file}; }
};
)";

TEST_P(PreloadGcc, KeepsCheckoutsApartWhereTheOutputCouldHaveTheirPaths) {
  const std::string library = write("library/place.h", place_class);
  const std::string passing_on = write("library/log.h", std::string(place_class) + R"(
    struct Log { constexpr Log(int, Place place = Place::current()) : letter(place.file[29]) {} char letter; };)");
  const std::pair<std::string, Strings> cases[] = {
      {"int answer() { return 42; }", {"-g"}},
      {"#include <assert.h>\nvoid check(int x) { assert(x); }", {}},
      {"void where(char* to) { __builtin_strcpy(to, __FILE__); }", {"-O2"}},
      {"const wchar_t* where = L\"\" __FILE__;", {}},
      {"int length() { return __builtin_strlen(__builtin_FILE()); }", {"-O2"}},
      {"#include \"" + library + "\"\nchar letter() { return Place::current().file[29]; }", {"-O2"}},
      {"#include \"" + passing_on + "\"\nchar letter(Log log) { log = 1; return log.letter; }", {"-O2"}},
  };
  for (const auto& [source, flags] : cases) {
    SCOPED_TRACE(source);
    write_everywhere("a.cpp", source);
    EXPECT_EQ(counts_of(in_checkout("one", flags + Strings{"-c"})), one_miss);
    expect_counts(in_checkout("two", flags + Strings{"-c"}), {"out"}, one_miss);
  }
  write_everywhere("a.cpp", "#include \"" + library + "\"\nint answer() { return 42; }");
  EXPECT_EQ(counts_of(in_checkout("one", {"-c"})), one_miss);
  expect_counts(in_checkout("two", {"-c"}), {"out"}, one_hit);
}

TEST_P(PreloadGcc, KeepsCheckoutsApartWhereTheNameOfATypeHasItsPlace) {
  write_everywhere("a.cpp", R"(
    template <class T> constexpr int hash(T) {
      int sum = 0;
      for (const char letter : __PRETTY_FUNCTION__) sum += letter;
      return sum;
    }
    int answer() { return hash([] {}); })");
  EXPECT_EQ(counts_of(in_checkout("one", {"-c", "-O2"})), one_miss);
  expect_counts(in_checkout("two", {"-c", "-O2"}), {"out"}, is_clang() ? one_miss : one_hit);
}

TEST_P(PreloadGcc, SharesACommandWithRelativePathsUnlessTheCompilerMakesThemAbsolute) {
  const auto expect_in_second_checkout = [&](const Strings& flags, const char* expected) {
    EXPECT_EQ(counts_of(compiler(flags + Strings{"-c", "-O2", "src/b.cpp"}, "one")), one_miss);
    expect_counts(compiler(flags + Strings{"-c", "-O2", "src/b.cpp"}, "two"), {"b.o"}, expected);
  };
  write_everywhere("src/b.cpp", "#include <where.h>\n");
  write_everywhere("include/where.h",
                   "char letter() { return (\"the path \" __FILE__)[sizeof __FILE__ - 9]; }\n");
  expect_in_second_checkout({"-Iinclude"}, one_hit);
  // GCC resolves the path of a system header if that makes it shorter.
  expect_in_second_checkout({"-isystem", "." + std::string(root().size() + 8, '/') + "include"},
                            is_clang() ? one_hit : one_miss);
  // A spec file or a file of default options can ask for debug information in the same way.
  expect_in_second_checkout({"-Iinclude", is_clang() ? "-Wp,-DX,-debug-info-kind=limited" : "-Wp,-DX,-g"},
                            one_miss);
}

// A second reader would take the header from the compiler, or wait for ever.
TEST_P(PreloadGcc, LeavesAHeaderInAPipeToTheCompiler) {
  write("include/value.h", "#include \"../pipe\"\n");
  for (const std::string folder : {"include", "$PWD/include"}) {
    expect_bypass(shell("rm -f pipe; mkfifo pipe; echo '#define VALUE 1' >pipe & CXX -c a.cpp -I" + folder),
                  {"a.o"}, "pipe");
  }
}

TEST_P(PreloadGcc, MissesWhenASystemHeaderAppearsInAnEarlierFolder) {
  write("a.cpp", "#include <value.h>\nint answer() { return VALUE; }\n");
  write("earlier/other.h", "");
  const Launch launch = compiler({"-c", "-isystem", path("earlier"), "-isystem", path("include"), "a.cpp"});
  expect_miss_then_hit(launch, {"a.o"});
  write("earlier/value.h", define_value(2));
  expect_counts(launch, {"a.o"}, one_miss);
}

// The daemon tells a miss the digests of the large files of earlier ones.
TEST_P(PreloadGcc, StoresTheDigestThatALargeFileHasNow) {
  const auto set_value = [&](int value) {
    wait_until_settled(write("include/value.h", define_value(value) + std::string(300 << 10, '\n')));
  };
  const auto with = [&](const char* flag) { return compiler({"-c", "-Iinclude", "a.cpp", flag}); };
  set_value(1);
  for (const char* flag : {"-O1", "-O2"}) expect_miss_then_hit(with(flag), {"a.o"});
  set_value(2);
  expect_miss_then_hit(with("-O3"), {"a.o"});
  write("include/value.h", define_value(1) + std::string(300 << 10, '\n'));
  expect_counts(with("-O2"), {"a.o"}, one_hit);
  expect_counts(with("-O3"), {"a.o"}, one_miss);
}

TEST_P(PreloadGcc, NeverWritesAHitOverItsOwnInput) {
  make_program("a.o", "", {"-c"});
  const std::pair<Strings, const char*> cases[] = {{{"-c", "-Iinclude", "a.cpp", "-o"}, "a.cpp"},
                                                   {{"-shared", "a.o", "-o"}, "./a.o"}};
  for (const auto& [flags, input] : cases) {
    EXPECT_EQ(counts_of(compiler(flags + Strings{"out"})), one_miss);
    const std::string before = read(input);
    Finished finished;
    EXPECT_THAT(summarize(compiler(flags + Strings{input}), finished)["bypasses"].dump(),
                HasSubstr("also an input"));
    // Clang itself does not mind.
    EXPECT_TRUE(is_clang() || (finished.status != 0 && read(input) == before));
  }
}

TEST_P(PreloadGcc, LinksAgainIfAnObjectOrTheSymbolsOfALargeLibraryHaveChanged) {
  const auto make_library = [&](const std::string& version, int value) {
    const std::string script = write("script", version + " { global: *; };");
    make_program("libbig.so", "int big(void) { return " + std::to_string(value) + "; }",
                 {"-shared", "-fPIC", "-Wl,--build-id=none,--version-script=" + script});
    fs::resize_file("libbig.so", 64 << 20);
  };
  const auto link_with = [&](const std::string& source, const char* expected) {
    make_program("a.o", "int big(void);\n" + source, {"-c", "-fPIC"});
    expect_counts(compiler({"a.o", "-shared", "-L" + root(), "-lbig", "-o", "a.so"}), {"a.so"}, expected);
  };
  make_library("V1", 1);
  link_with("int call(void) { return big(); }", one_miss);
  make_library("V1", 2);
  link_with("int call(void) { return big(); }", one_hit);
  link_with("int call(void) { return big() + 1; }", one_miss);
  make_library("V2", 2);
  link_with("int call(void) { return big() + 1; }", one_miss);
}

TEST_P(PreloadGcc, KeepsCodeForThisProcessorFromAnother) {
  SKIP_UNLESS_MOUNTS();
  write("native", "-march=native");
  const Launch launches[] = {compiler({"-c", "-Iinclude", "a.cpp", "-march=native"}),
                             compiler({"-c", "-Iinclude", "a.cpp", "@native"}),
                             compiler({"-c", "-Iinclude", "a.cpp", "-O1"})};
  for (const Launch& launch : launches) expect_miss_then_hit(launch, {"a.o"});
  const AnotherProcessor another(path("cpuinfo"));
  EXPECT_THAT(after_a_miss(launches[0], "explain"), HasSubstr("the processor"));
  EXPECT_EQ(counts_of(launches[1]), one_miss);
  EXPECT_EQ(counts_of(launches[2]), one_hit);
}

// These are Inductor's commands. Each new container writes the header again.
TEST_P(PreloadGcc, ServesAPrecompiledHeaderOnlyWhereTheCompilerWouldAcceptIt) {
  const std::string header = path("prefix.h");
  const std::string made = header + (is_clang() ? ".pch" : ".gch");
  const Strings flags = {
      "-O3", "-fPIC", "-shared", "-march=native", "-fno-trapping-math", "-pedantic", "-I" + path("include")};
  write("kernel.cpp", "extern \"C\" int answer() { return VALUE; }\n");
  write("main.c", "int answer(void);\nint main(void) { return answer(); }\n");
  int age = 0;
  const auto build = [&](int value, const char* expected) {
    write("include/value.h", define_value(value));
    write("prefix.h", "#include <value.h>\n");
    fs::last_write_time(header, fs::last_write_time(header) - std::chrono::hours(++age));
    fs::remove(made);
    EXPECT_EQ(counts_of(compiler(Strings{"-x", "c++-header", header, "-o", made} + flags)), expected);
    EXPECT_EQ(counts_of(compiler(
                  Strings{path("kernel.cpp"), "-Winvalid-pch", "-include", header, "-o", path("kernel.so")} +
                  flags)),
              expected);
    EXPECT_EQ(run(shell("gcc main.c ./kernel.so && ./a.out")).status, value);
  };
  build(1, one_miss);
  build(1, is_clang() ? one_miss : one_hit);
  build(2, one_miss);
}

TEST_P(PreloadGcc, HasColoursOnATerminalAndNoneElsewhere) {
  write("include/value.h", define_value(1) + "#warning careful\n");
  const Launch piped = compiler({"-c", "-Iinclude", "a.cpp"});
  Launch shown = piped;
  shown.environment["TERM"] = "xterm";
  Launch not_shown = shown;
  shown.command =
      Strings{fetched("python") + "/interpreter", "-ISc", "import pty, sys; pty.spawn(sys.argv[1:])"} +
      piped.command;
  EXPECT_THAT(run(shown).out, HasSubstr("\033["));
  expect_miss_then_hit(shown, {"a.o"});
  // Both streams are one file here too.
  not_shown.command = Strings{"/bin/sh", "-c", "exec \"$@\" 2>&1", "sh"} + piped.command;
  expect_miss_then_hit(not_shown, {"a.o"});
}

TEST_P(PreloadGcc, BypassesWithACauseWhatItCannotRepeat) {
  const auto with = [&](const Strings& flags) {
    return compiler(Strings{"-c", "-Iinclude", "a.cpp"} + flags);
  };
  expect_bypass(with({"--coverage"}), {}, "--coverage");
  expect_bypass(with({"-fstack-usage"}), {"a.o", "a.su"}, "-fstack-usage");
  expect_bypass(with({"-fnonsense"}), {}, "-fnonsense");
  expect_bypass(with({"-Wp,-MD,rule"}), {"a.o", "rule"}, "-Wp,-MD");
  expect_bypass(with({"-o", "/dev/null"}), {}, "not a plain file");
  expect_bypass(with({"-DVALUE=2", "-Werror"}), {"a.o"}, "has failed");
  expect_bypass(with({"@absent"}), {}, "absent");
  expect_bypass(shell("CXX -x c++ -Iinclude -c - -o out <a.cpp"), {"out"}, "standard input");
  make_program("b.o", "", {"-c"});
  expect_bypass(compiler({"-shared", "b.o", "-Wl,-Map=map"}), {"a.out"}, "also writes");
  expect_bypass(compiler({"-shared", "b.o", "-Wl,--dependency-file=rule,-s"}), {"a.out"}, "the flag");
  fs::resize_file("b.o", 513 << 20);
  expect_bypass(compiler({"-shared", "b.o"}), {"a.out"}, "512 MiB");
  write("include/value.h", "#define VALUE sizeof __DATE__\n");
  expect_bypass(with({}), {"a.o"}, "__DATE__");
  EXPECT_EQ(report({"list"})["entries"], Json::array());
}

TEST_P(PreloadGcc, LeavesQuestionsTrialsAndProgramsAlone) {
  write("conftest.cpp", "int main() {}\n");
  for (const char* command :
       {"CXX --version", "CXX -E -Iinclude a.cpp", "CXX -c conftest.cpp", "CXX conftest.cpp"})
    expect_counts(shell(command), {}, nothing_counted);
}

TEST_P(PreloadGcc, ServesTheCompileBehindAnEmptyCcache) {
  fs::create_directory("links");
  fs::create_symlink(on_path("ccache"), path("links/") + GetParam());
  for (const std::string command :
       {"ccache CXX -c -Iinclude a.cpp", "PATH=$PWD/links:$PATH CXX -O1 -c -Iinclude a.cpp"})
    expect_miss_then_hit(shell("rm -rf empty; CCACHE_DIR=$PWD/empty " + command), {"a.o"});
}

INSTANTIATE_TEST_SUITE_P(Both, PreloadGcc, ::testing::Values("g++", "clang++"),
                         [](const auto& one) { return one.index == 0 ? "gcc" : "clang"; });

using PreloadHostBuild = CompilerTest;

TEST_F(PreloadHostBuild, OfCmakeWithBothLanguagesCompilesNothingInAnotherCheckout) {
  for (const std::string checkout : {"one", "the/other"}) {
    write(checkout + "/k.cu", value_kernel("#include \"value.h\""));
    write(checkout + "/a.cpp", "#include \"value.h\"\nint answer() { return VALUE; }\n");
    write(checkout + "/include/value.h", define_value(1));
    write(checkout + "/CMakeLists.txt",
          "cmake_minimum_required(VERSION 3.22)\nproject(k CXX CUDA)\nadd_library(k SHARED k.cu a.cpp)\n"
          "target_include_directories(k PRIVATE include)\n");
    // These spare the test CMake's trial compiles.
    const Finished configured =
        run(program({KCACHE_CMAKE, "-GNinja", "-Bbuild", "-DCMAKE_CUDA_COMPILER=" + nvcc_path(),
                     "-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_CUDA_COMPILER_FORCED=ON",
                     "-DCMAKE_CUDA_ARCHITECTURES=90", "-DCMAKE_CUDA_FLAGS=-L" + nvcc_toolkit() + "/lib"},
                    checkout));
    ASSERT_EQ(configured.status, 0) << configured.err;
    Launch ninja = program({on_path("ninja"), "-Cbuild"}, checkout);
    ninja.environment["HOME"] = path(checkout);
    EXPECT_EQ(counts_of(ninja),
              checkout == "one" ? "0 hit, 3 missed, 0 bypassed" : "3 hit, 0 missed, 0 bypassed");
    EXPECT_THAT(run(ninja).out, HasSubstr("no work to do"));
  }
  write("the/other/include/value.h", define_value(2));
  EXPECT_EQ(counts_of(program({on_path("ninja"), "-Cbuild", "CMakeFiles/k.dir/a.cpp.o"}, "the/other")),
            one_miss);
}

TEST_F(PreloadHostBuild, OfAChildIsCachedAfterEnable) {
  write("a.c", "int answer(void) { return 42; }\n");
  Launch python = program({fetched("python") + "/interpreter", "-c",
                           "import kcache, os; kcache.enable(); assert os.system('cc -c a.c') == 0"});
  python.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
  for (const uint64_t hits : {0, 1}) {
    EXPECT_EQ(run(python).status, 0);
    EXPECT_TRUE(fs::remove("a.o"));
    EXPECT_EQ(figure("hits"), hits);
  }
}

}  // namespace
}  // namespace kcache::testing
