#include <regex>

#include "tests/support/fixtures.hpp"

namespace kcache::testing {
namespace {

class Paths : public DaemonTest {
 protected:
  // A kernel and its header, both of which earn a warning.
  Request checkout(const std::string& folder, const Strings& options = {}) const {
    write(folder + "/include/value.h", define_value(1) + "__device__ void f() { int unused_in_header; }\n");
    write(folder + "/src/k.cu", value_kernel("#include <value.h>\n__device__ void g() { int unused; }"));
    for (const char* file : {"/include/value.h", "/src/k.cu"})
      fs::last_write_time(path(folder + file), checked_out_);
    return request_for_file(path(folder + "/src/k.cu"), Strings{"-I" + path(folder + "/include")} + options);
  }

 private:
  fs::file_time_type checked_out_ = fs::file_time_type::clock::now();
};

TEST_F(Paths, OfTwoCheckoutsShareOneCompileAndEachGetsItsOwnInTheLog) {
  expect_served(checkout("one"), Served::compiled);
  const Compiled hit = expect_served(checkout("another"), Served::hit);
  EXPECT_THAT(hit.output.log, HasSubstr(path("another/include/value.h(2)")));
  EXPECT_THAT(hit.output.log, HasSubstr(path("another/src/k.cu(2)")));
  EXPECT_EQ(figure("compiles"), 1U);
}

TEST_F(Paths, OfIncludeDirectoriesMayBeSpeltInEveryWay) {
  Request request = checkout("one");
  expect_served(request, Served::compiled);
  for (const Strings& options : {Strings{"-I", "one/include"},
                                 {"-I=one/include"},
                                 {"--include-path=one/include/"},
                                 {"--include-path", "./one/include"}}) {
    request.options = options;
    expect_served(request, Served::hit);
  }
}

TEST_F(Paths, OfProgramsThatAreNamedForADigestShareOneCompile) {
  const auto named = [&](const std::string& stem) {
    return request_for(path(stem + ".cubin.cu"), value_kernel(define_value(1) + "#warning look\n"));
  };
  expect_served(named(std::string(40, 'a')), Served::compiled);
  EXPECT_THAT(expect_served(named(std::string(40, 'b')), Served::hit).output.log,
              HasSubstr(path(std::string(40, 'b') + ".cubin.cu(2)")));
  expect_served(named("facade"), Served::compiled);
  expect_served(named("decade"), Served::compiled);
}

TEST_F(Paths, OfProgramsThatAreNamedForADigestKeepTheirInternalSymbolsApart) {
  const auto named = [&](char digit, int value) {
    Request request =
        request_for(path(std::string(40, digit) + ".cu"),
                    "namespace { struct Op { __device__ int operator()() { return " + std::to_string(value) +
                        "; } }; }\ntemplate <class F> __global__ void apply(int* out) { *out = F()(); }\n",
                    {"-rdc=true", "-frandom-seed=7"});
    request.name_expressions = {"apply<Op>"};
    return request;
  };
  for (const Served served : {Served::compiled, Served::hit}) {
    const CompileOutput first = expect_served(named('a', 1), served).output;
    EXPECT_NE(expect_served(named('b', 2), served).output.lowered_names, first.lowered_names);
    EXPECT_NE(expect_served(named('c', 1), served).output.lowered_names, first.lowered_names);
  }
}

TEST_F(Paths, OfProgramsThatAreNamedForADigestCompileOnceWithHeadersThatHaveInternalSymbols) {
  uint64_t compiles = 0;
  for (const std::string header : {"cooperative_groups.h", "cuda/std/utility"}) {
    const std::string name = path(std::string(40, 'a') + ".cu");
    compile(request_for(name, "#include <" + header + ">\n", toolkit_options()));
    EXPECT_EQ(figure("compiles"), ++compiles) << header;
  }
}

TEST_F(Paths, OfAHeaderThatIsIncludedByAnOptionShareOneCompile) {
  const auto with_header = [&](const std::string& folder, int value) {
    write(folder + "/value.h", define_value(value));
    return request_for("k.cu", value_kernel(""),
                       {"--pre-include=" + write(folder + "/x.h", "#include \"value.h\"\n#warning look\n")});
  };
  expect_served(with_header("one", 1), Served::compiled);
  expect_served(with_header("another", 1), Served::hit);
  expect_served(with_header("third", 2), Served::compiled);
}

class PathsInCode : public DaemonTest {
 protected:
  // The header and the program are in folders of their own. Each has a kernel with this body.
  Request checkout(const std::string& folder, const std::string& in_header,
                   const std::string& in_program = "", const Strings& options = {}) const {
    const auto kernel = [](const std::string& name, const std::string& body) {
      return "__global__ void " + name + "(long* out) {\n" + body + "\n}\n";
    };
    write(folder + "/include/a.h", prologue_ + kernel("first", in_header));
    return request_for(path(folder + "/src/k.cu"), "#include <a.h>\n" + kernel("second", in_program),
                       Strings{"-I" + path(folder + "/include")} + options);
  }

  std::string prologue_ =
      "#define JOIN(a, b) a##b\n#define WIDE(a, b) JOIN(a, b)\n"
      "constexpr __device__ long sum(const char* text) { return *text ? *text + sum(text + 1) : 0; }\n"
      "template <class T> __device__ void never_used(T x) { assert(x); assert(!x); }\n";
};

TEST_F(PathsInCode, AreThoseOfAPlainRunAfterOneCompile) {
  prologue_ +=
      "template <int size> __device__ long middle(int, const char (&)[size], int) { return size; }\n"
      "namespace std { struct source_location { struct __impl { const char* _M_file_name;\n"
      "  const char* _M_function_name; unsigned _M_line, _M_column; }; }; }\n";
  const std::string uses[] = {
      "assert(*out);",
      "printf(\"%s\", __FILE__);",
      "*out = __BASE_FILE__[*out];",
      "*out = WIDE(L, __FILE__)[*out] + WIDE(u, __FILE__)[*out];",
      "*out = __builtin_FILE()[*out];",
      "*out = (long)__builtin_source_location();",
      "*out = sizeof(__FILE__);",
      "if (false) assert(0); *out = sizeof(JOIN(__FI, LE__));",
      "constexpr long folded = sum(__FILE__); *out = folded;",
      "#define M if (*out) __assertfail(0, 0, 1, 0, 1); *out = middle(1, __FILE__, 2)\nM;",
      "#define M *out = sizeof(__FILE__); if (false) __assertfail(0, __FILE__, 1, 0, 1)\nM;",
      "#define M __assertfail(0, 0, sizeof(__FILE__), 0, 1)\nM;",
      "constexpr long folded = sum(__builtin_FILE()); *out = folded;",
      "#pragma message(__FILE__)",
      "static_assert(false, __FILE__);"};
  uint64_t compiles = 0;
  for (const std::string& use : uses) {
    SCOPED_TRACE(use);
    for (const char* folder : {"one", "another"}) {
      const Request request = checkout(folder, use, "", {"-std=c++20"});
      expect_served(request, Served::compiled);
      expect_served(request, Served::hit);
      ++compiles;
    }
  }
  EXPECT_EQ(figure("compiles"), compiles);
}

TEST_F(PathsInCode, AreSpeltAsInAPlainRun) {
  const std::string odd = "a\\b \"c\" \xc3\xa9\xe9/" + std::string(250, 'x') + '/' + std::string(250, 'y');
  for (const std::string& folder :
       {std::string("one"), std::string("./one/"), std::string("one/../one//"), odd, std::string(".")}) {
    SCOPED_TRACE(folder);
    write(folder + "/sub/a.h", "__device__ char a[] = __FILE__;\n#include \"../b.h\"\n");
    write(folder + "/b.h", "__device__ char b[] = __FILE__;\n__device__ const char* c = __builtin_FILE();\n");
    const std::string source = "__device__ char k[] = __FILE__;\n#include \"sub/a.h\"\n";
    expect_served(request_for("k.cu", source, {"-I" + folder}), Served::compiled);
    expect_served(request_for(folder + '/' + std::string(40, 'a') + ".cu", source), Served::compiled);
  }
}

TEST_F(PathsInCode, KeepOnlyCheckoutsApartWhoseFoldersAreInIt) {
  expect_served(checkout("one", ""), Served::compiled);
  expect_served(checkout("another", ""), Served::hit);
  expect_served(checkout("one", "", "if (false) assert(*out);"), Served::compiled);
  expect_served(checkout("another", "", "if (false) assert(*out);"), Served::hit);

  // CuPy gives each program a new folder, while its headers stay where they are.
  Request request = checkout("one", "assert(*out);");
  expect_served(request, Served::compiled);
  request.name = path("elsewhere/k.cu");
  expect_served(request, Served::hit);
}

TEST_F(PathsInCode, DoNotKeepCopiesOfCubApart) {
  for (const auto& [link, served] : {std::pair("one", Served::compiled), {"another", Served::hit}}) {
    Strings options;
    for (const std::string& option : toolkit_options()) {
      const std::string folder = path(link + std::to_string(options.size()));
      fs::create_directory_symlink(option.substr(2), folder);
      options.push_back("-I" + folder);
    }
    expect_served(request_for_file(sample("cub_reduce.cu"), options), served);
  }
}

TEST_F(PathsInCode, ThatCannotBeSearchedAreRealToo) {
  const auto cubin_of = [&](const std::string& folder, const std::string& body, Served served) {
    const Compiled compiled = compile(checkout(folder, body, "", {"-dlto"}));
    EXPECT_EQ(compiled.served, served);
    write("k.ltoir", compiled.output.ltoir);
    EXPECT_EQ(cachectl({"link", "k.ltoir", "--arch", "sm_90", "-o", "k.cubin", "--", "-lto"}).status, 0);
    return read("k.cubin");
  };
  for (const Served served : {Served::compiled, Served::hit}) {
    for (const std::string folder : {"one", "another"})
      EXPECT_THAT(cubin_of(folder, "assert(*out);", served), HasSubstr(path(folder + "/include/a.h")));
  }
  prologue_ = "";
  cubin_of("one", "", Served::compiled);
  cubin_of("another", "", Served::hit);
}

TEST_F(PathsInCode, AreStandInsInPortableModeOnly) {
  for (const std::string use : {"assert(*out);", "*out = sizeof(__FILE__);"}) {
    for (const auto& [folder, served] : {std::pair("one", Served::compiled), {"another", Served::hit}}) {
      Request request = checkout(folder, use);
      request.paths = PathMode::portable;
      const Compiled compiled = compile(request);
      EXPECT_EQ(compiled.served, served);
      EXPECT_THAT(compiled.output.cubin, Not(HasSubstr(root())));
      expect_served(checkout(folder, use), Served::compiled);
    }
  }
}

// The bundle is from release 0.2.0, and has an entry for each of these requests.
TEST_F(PathsInCode, OfEarlierReleasesAreServedOnlyIfTheyAreRight) {
  const std::string place = fetched("cuda-12") + "/nvidia";
  restart_daemon({"--bundle", source_file("tests/data/bundle-2-paths"), "--toolkit", place});
  write("include/a.h", "inline __device__ void check(int x) { assert(x); }\n");
  const auto served = [&](const std::string& source, const Strings& options, PathMode mode) {
    Request request = request_for("src/k.cu", source, options);
    request.toolkit_place = place;
    request.paths = mode;
    const Compiled compiled = compile(request);
    EXPECT_TRUE(mode == PathMode::portable ||
                compiled.output.cubin == direct(request, nvrtc_in(place)).cubin);
    return compiled.served;
  };
  const std::string checking = "#include <a.h>\n__global__ void k(int x) { check(x); }\n";
  const std::tuple<std::string, Strings, bool> entries[] = {
      {"#include <a.h>\n__global__ void k() {}\n", {"-Iinclude"}, true},
      {"__global__ void k() {}\n", {"-dlto"}, true},
      {checking, {"-Iinclude"}, false},
      {checking, {"-Iinclude", "-dlto"}, false},
      {"__global__ void k(int x) { assert(x); }\n", {"-dlto"}, false},
      {"#define J(a, b) a##b\n#define W(a) J(L, a)\n__device__ wchar_t w[] = W(__FILE__);\n", {}, false},
      {"#define J(a, b) a##b\n#define NOW J(__TI, ME__)\n", {}, false}};
  for (const auto& [source, options, is_right] : entries) {
    SCOPED_TRACE(source);
#if defined(__x86_64__)
    if (source == checking) {
      EXPECT_EQ(served(source, options, PathMode::portable), Served::hit);
    }
    EXPECT_EQ(served(source, options, PathMode::automatic), is_right ? Served::hit : Served::compiled);
#else
    served(source, options, PathMode::automatic);
#endif
    EXPECT_EQ(served(source, options, PathMode::automatic), Served::hit);
  }
}

TEST_F(Paths, AreKeyedInExactMode) {
  for (const char* folder : {"one", "another"}) {
    Request request = checkout(folder);
    nvrtc_input(request).source =
        Content::of(nvrtc_input(request).source.text + "__device__ char file[] = __FILE__;\n");
    request.paths = PathMode::exact;
    EXPECT_THAT(expect_served(request, Served::compiled).output.cubin, HasSubstr(path(folder)));
    expect_served(request, Served::hit);
  }
}

TEST_F(Paths, AreExactWithLineInformationButFileTimesCountOnlyOnRequest) {
  Request request = checkout("one", {"-lineinfo"});
  expect_served(request, Served::compiled);
  expect_served(request, Served::hit);
  expect_served(checkout("another", {"-lineinfo"}), Served::compiled);
  const auto age_header = [] {
    fs::last_write_time("one/include/value.h",
                        fs::last_write_time("one/include/value.h") - std::chrono::hours(1));
  };
  age_header();
  EXPECT_EQ(compile(request).served, Served::hit);
  request.paths = PathMode::exact;
  expect_served(request, Served::compiled);
  age_header();
  expect_served(request, Served::compiled);
}

TEST_F(Paths, ThatAreMadeUpShareOneCompileUnlessTheCodeHasThem) {
  const auto generated = [&](const std::string& name, const std::string& value, const Strings& options) {
    const std::string source = "template <int> __global__ void k(const void** out) { *out = " + value +
                               "; }\n" + "template __global__ void k<1>(const void**);\n";
    Request request = request_for_file(write("tmp/" + name, source), options);
    request.outputs = {Output::cubin, Output::ptx};
    return request;
  };
  const auto instructions = [](const CompileOutput& output) {
    return std::regex_replace(output.ptx, std::regex("\t\\.file.*"), "");
  };
  for (const Strings& options : {Strings{}, {"-lineinfo"}}) {
    for (const std::string rest : {".cu", "/kernel.cu"}) {
      SCOPED_TRACE(rest + ::testing::PrintToString(options));
      compile(generated("tmpaaaaaaaa" + rest, "out", options));
      const Request second = generated("tmpbbbbbbbb" + rest, "out", options);
      const Compiled compiled = compile(second);
      EXPECT_EQ(compiled.served, Served::hit);
      EXPECT_EQ(instructions(compiled.output), instructions(direct(second)));
      for (const char* value : {"__FILE__", "__builtin_FILE_NAME()"}) {
        for (const std::string name : {"tmpaaaaaaaa", "tmpbbbbbbbb"}) {
          const Request named = generated(name + rest, value, options);
          EXPECT_EQ(instructions(compile(named).output), instructions(direct(named))) << value;
        }
      }
    }
  }
}

TEST_F(Paths, ThatAreMadeUpNeverReachAHeaderThatComputesWithThem) {
  const std::string header = "#define VALUE __builtin_FILE_NAME()[4]\n";
  write("tmp/name.h", header);
  const Request on_disk = request_for_file(write("tmp/tmpaaaaaaaa.cu", value_kernel("#include \"name.h\"")));
  const Result<Compiled> declined = try_compile(on_disk);
  ASSERT_FALSE(declined);
  EXPECT_THAT(declined.error().message, HasSubstr("name.h\" uses __builtin_FILE_NAME()"));
  for (const std::string name : {"tmpaaaaaaaa.cu", "tmpbbbbbbbb.cu"}) {
    const Request by_option = request_for(path(name), value_kernel(""), {"-DVALUE=__builtin_FILE_NAME()[4]"});
    EXPECT_EQ(compile(by_option).output.cubin, direct(by_option).cubin);
  }
}

TEST_F(Paths, StayPortableWithLineInformationOnRequest) {
  for (const auto& [folder, served] : {std::pair("one", Served::compiled), {"another", Served::hit}}) {
    Request request = checkout(folder, {"-lineinfo"});
    request.paths = PathMode::portable;
    const Compiled compiled = compile(request);
    EXPECT_EQ(compiled.served, served);
    EXPECT_THAT(compiled.output.cubin, Not(HasSubstr(root())));
  }
}

TEST_F(Paths, ThatGoUpFromDifferentDirectoriesStayApart) {
  write("a/include/a.h", "#include \"../local.h\"\n");
  write("b/include/b.h", "#include \"../local.h\"\n");
  write("a/local.h", "#pragma once\n#define A 1\n");
  write("b/local.h", "#pragma once\n#define VALUE (A + 1)\n");
  const Request request =
      request_for("k.cu", value_kernel("#include <a.h>\n#include <b.h>"), {"-Ia/include", "-Ib/include"});
  EXPECT_EQ(expect_served(request, Served::compiled).output.status, status_success);
  write("b/local.h", "#pragma once\n#define VALUE (A + 2)\n");
  expect_served(request, Served::compiled);
}

TEST_F(Paths, ThatNvrtcWouldTakeForOneFileByTheirNamesAreNotHidden) {
  const auto expect_only_exact = [&](Request request) {
    expect_error(request, ErrorCode::unsupported, "Use exact paths");
    request.paths = PathMode::exact;
    expect_served(request, Served::compiled);
  };
  for (const std::string name : {"\"own/k.cu\"", "<own/k.cu>"}) {
    const std::string text =
        value_kernel("#if __has_include(" + name + ")\n#define VALUE 1\n#else\n#define VALUE 2\n#endif");
    static_cast<void>(try_compile(request_for("other/k.cu", text)));
    expect_only_exact(request_for("own/k.cu", text));
  }
  Request doubled = request_for("own/k.cu", value_kernel(define_value(1)));
  nvrtc_input(doubled).header_sets = {HeaderSet::of({{"own/k.cu", "#error"}})};
  expect_error(doubled, ErrorCode::unsupported, "Use exact paths");

  write("far/g.h", "#pragma once\n");
  write("near/g.h", "#pragma once\n#define VALUE 4\n");
  fs::create_directory("far/below");
  fs::create_directory_symlink("../far/below", "near/link");
  const std::string text =
      value_kernel("#include <../g.h>\n#include <g.h>\n#ifndef VALUE\n#define VALUE 9\n#endif");
  expect_served(request_for("k.cu", text, {"-Ifar/below", "-Inear"}), Served::compiled);
  expect_only_exact(request_for("k.cu", text, {"-Inear/link", "-Inear"}));
}

}  // namespace
}  // namespace kcache::testing
