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

TEST_F(Paths, AreExactWithLineInformationAndSoAreFileTimes) {
  const Request request = checkout("one", {"-lineinfo"});
  expect_served(request, Served::compiled);
  expect_served(request, Served::hit);
  expect_served(checkout("another", {"-lineinfo"}), Served::compiled);
  fs::last_write_time("one/include/value.h",
                      fs::last_write_time("one/include/value.h") - std::chrono::hours(1));
  expect_served(request, Served::compiled);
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
