#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class Links : public ReportTest {
 protected:
  // Compiles the text to the file, whose ending says to what.
  std::string fragment(const std::string& file, const std::string& text, const Strings& options = {},
                       const std::string& arch = "sm_90") const {
    const std::string kind = fs::path(file).extension().string().substr(1);
    report(Strings{"compile", write(file + ".cu", text), "--arch", arch, "--emit", kind, "-o", file, "--"} +
           options);
    return file;
  }

  std::string direct_link(const Strings& inputs, const Strings& options) const {
    const Finished linked = run(launch(Strings{built("link-direct"), linker_library(), "direct.cubin"} +
                                       inputs + Strings{"--", "-arch=sm_90"} + options));
    EXPECT_EQ(linked.status, 0) << linked.err;
    return read("direct.cubin");
  }

  static Strings link(const Strings& inputs, const Strings& more = {}) {
    return Strings{"link"} + inputs + Strings{"--arch", "sm_90", "-o", "out"} + more;
  }

  const std::string caller_ =
      "extern \"C\" __device__ float transform(float);\nextern \"C\" __global__ void k(float* x) { *x = "
      "transform(*x); }\n";
  const std::string callee_ = must(read_file(sample("lto_operator.cu")));
};

TEST_F(Links, GiveNvJitLinksBytesOnTheMissTheHitAndInProcess) {
  const Strings inputs{fragment("reduce.ltoir", must(read_file(sample("lto_reduce.cu"))), toolkit_options()),
                       fragment("operator.ltoir", callee_)};
  const std::string expected = direct_link(inputs, {"-lto"});
  for (const std::string served : {"compiled", "hit", "local"}) {
    served == "local" ? void(stop_daemon(SIGTERM)) : restart_daemon();
    EXPECT_EQ(report(link(inputs))["served"], served);
    EXPECT_TRUE(read("out") == expected) << served;
  }
}

TEST_F(Links, WithLineInformationHaveTheTimesOfTheirSourceFiles) {
  const Strings options{"-lineinfo", "-rdc=true"};
  const std::string ptx = fragment("whole.ptx", callee_ + caller_, options);
  const std::string ltoir = fragment("whole.ltoir", callee_ + caller_, options);
  for (const auto& [input, flags] : {std::pair(ptx, Strings{"-lineinfo"}), {ltoir, {"-lineinfo", "-lto"}}}) {
    for (const char* served : {"compiled", "hit"}) {
      EXPECT_EQ(report(link({input}, Strings{"--"} + flags))["served"], served);
      EXPECT_TRUE(read("out") == direct_link({input}, flags)) << input;
    }
    fs::last_write_time(input + ".cu", fs::last_write_time(input + ".cu") - std::chrono::hours(1));
    report(link({input}, Strings{"--"} + flags));
    EXPECT_TRUE(read("out") == direct_link({input}, flags)) << input;
  }
}

TEST_F(Links, TakePtxCubinsAndFatbins) {
  const std::string ptx = fragment("whole.ptx", callee_ + caller_);
  const std::string callee = fragment("callee.cubin", callee_, {"-rdc=true"});
  fragment("caller.ptx", caller_, {"-rdc=true"});
  // From the same source, by "nvcc -arch=sm_90 -rdc=true -fatbin".
  fs::copy_file(source_file("tests/data/caller.fatbin"), "caller.fatbin");

  for (const Strings& inputs : {Strings{ptx}, {"caller.ptx", callee}, {"caller.fatbin", callee}}) {
    EXPECT_EQ(report(link(inputs))["served"], "compiled");
    EXPECT_TRUE(read("out") == direct_link(inputs, {})) << inputs[0];
  }
}

// The size is that of nvmath's requests for cuBLASDx. nvJitLink ignores what follows the end of a cubin.
TEST_F(Links, AsLargeAsThoseOfRealLibrariesHitByDefault) {
  const Strings inputs{fragment("large.cubin", callee_ + caller_, {"-rdc=true"})};
  fs::resize_file(inputs[0], 124 * mebibyte);
  const std::string expected = direct_link(inputs, {});
  for (const char* served : {"compiled", "hit"}) {
    EXPECT_EQ(report(link(inputs))["served"], served);
    EXPECT_TRUE(read("out") == expected) << served;
  }
}

TEST_F(Links, CacheEachSourceByItselfAndAreKeyedByOptionsAndOrder) {
  write("caller.cu", caller_);
  write("callee.cu", callee_);
  report(link({"caller.cu", "callee.cu"}));
  EXPECT_EQ(figure("compiles"), 3U);
  write("callee.cu", "extern \"C\" __device__ float transform(float x) { return x + N; }");
  report(link({"caller.cu", "callee.cu"}, {"--nvrtc-option=-DN=1"}));
  write("callee.cu", callee_);
  EXPECT_EQ(report(link({"caller.cu", "callee.cu"}))["served"], "hit");
  const uint64_t compiles = figure("compiles");
  EXPECT_EQ(report(link({"callee.cu", "caller.cu"}))["served"], "compiled");
  EXPECT_EQ(report(link({"caller.cu", "callee.cu"}, {"--", "-O0"}))["served"], "compiled");
  EXPECT_EQ(figure("compiles"), compiles + 2);
  report(link({"caller.cu", "callee.cu"}, {"--emit", "ptx"}));
  EXPECT_THAT(read("out"), HasSubstr(".entry k("));
}

TEST_F(Links, ThatAreEqualAreJoined) {
  Request request = nvjitlink_tool().make_request();
  request.arch = "sm_90";
  link_inputs(request) = {
      {InputType::ptx, "whole.ptx", Content::of(read(fragment("whole.ptx", callee_ + caller_)))}};
  std::vector<Request> equal(4, request);
  for (const auto& result : client().compile(equal))
    EXPECT_TRUE(must(result).output.cubin == direct_link({"whole.ptx"}, {}));
  EXPECT_EQ(figure("compiles"), 2U);
}

TEST_F(Links, NameASymbolThatNothingDefinesAsPlainNvrtcDoes) {
  EXPECT_THAT(expect_served(request_for("k.cu", caller_), Served::compiled).output.log,
              HasSubstr("transform"));
  expect_refusal(link({write("caller.cu", caller_)}), 1, "'transform'");
}

TEST_F(Links, OfBadInputsGetClearErrorsAndTheDaemonLivesOn) {
  const std::string cubin = fragment("whole.cubin", callee_ + caller_, {"-rdc=true"});
  const std::string ltoir = fragment("callee.ltoir", callee_);
  const std::pair<Strings, std::string> cases[] = {
      {{write("cut.cubin", read(cubin).substr(0, 900))}, "\"cut.cubin\" is truncated"},
      {{write("cut.ltoir", read(ltoir).substr(0, 500))}, "cut.ltoir"},
      {{write("garbage.bin", "nothing that links")}, "refuses the input \"garbage.bin\""},
      {{write("cut.fatbin", must(read_file(source_file("tests/data/caller.fatbin"))).substr(0, 300))},
       "a truncated fatbin"},
      {{write("empty.ptx", "")}, "\"empty.ptx\" is empty"},
      {{"missing.ptx"}, "No such file"},
      {{cubin, write("again.cubin", read(cubin))}, "Multiple definition of"},
      {{ltoir, ltoir}, "'transform': symbol multiply defined"},
      {{fragment("old.cubin", callee_, {"-rdc=true"}, "sm_80")},
       "for the architecture sm_80, in a link for the architecture sm_90"}};
  for (const auto& [inputs, text] : cases) expect_refusal(link(inputs, {"--no-fallback"}), 1, text);
  expect_refusal(link({ltoir}, {"--", "-nonsense"}), 1, "unrecognized option: -nonsense");
  EXPECT_EQ(report(link({cubin}))["served"], "compiled");
}

TEST_F(Links, FailForADuplicateSymbolThoughNvJitLinkWouldGoOn) {
  const Strings inputs{fragment("caller.ptx", caller_, {"-rdc=true"}),
                       fragment("one.ptx", callee_, {"-rdc=true"}),
                       fragment("two.ptx", callee_, {"-rdc=true"})};
  expect_refusal(link(inputs), 1, "Multiple definition of 'transform'");
  EXPECT_FALSE(fs::exists("out"));
}

TEST_F(Links, ShowTheSpillsOfAFunctionThatWasCompiledApart) {
  const std::string heavy =
      "extern \"C\" __device__ float transform(float x) {\n  float v[64];\n"
      "#pragma unroll\n  for (int i = 0; i < 64; ++i) v[i] = __ldcv((float*)(size_t)x + i);\n"
      "#pragma unroll\n  for (int i = 0; i < 256; ++i) v[i % 64] = v[i % 64] * v[(i * 7 + 1) % 64] + v[(i + "
      "33) % 64];\n"
      "#pragma unroll\n  for (int i = 0; i < 64; ++i) x += v[i];\n  return x;\n}\n";
  const Strings tight{"-rdc=true", "--maxrregcount=32"};
  const std::string caller = fragment("caller.cubin", caller_, tight);
  for (const bool spills : {true, false}) {
    const Json linked = report(link({caller, fragment("callee.cubin", spills ? heavy : callee_, tight)}));
    EXPECT_EQ(report({"show", linked["key"].get<std::string>()})["kernels"][0]["spills"], spills);
  }
}

TEST_F(Links, WithAnNvJitLinkOlderThanTheirLtoIrNameBothVersions) {
  const std::string older = fetched("cuda-12") + "/nvidia/nvjitlink";
  const std::string made_by = compile(numbered(1)).output.toolkit_version;
  report({"toolkit", "add", older});
  const Json failed =
      report(link({fragment("callee.ltoir", callee_)}, {"--toolkit", older, "--no-fallback"}), 1);
  EXPECT_THAT(failed["log"], ::testing::AllOf(HasSubstr("nvJitLink 12.9"), HasSubstr("NVRTC " + made_by)));
}

}  // namespace
}  // namespace kcache::testing
