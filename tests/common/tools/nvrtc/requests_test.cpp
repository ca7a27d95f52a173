#include "common/base/units.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

struct Sample {
  std::string name;
  Strings options;
  Strings name_expressions;
  bool includes_toolkit_headers;
};

class Samples : public DaemonTest, public ::testing::WithParamInterface<Sample> {};

TEST_P(Samples, AreWhatNvrtcGivesOnTheMissTheHitAndAfterARestart) {
  const Sample& kernel = GetParam();
  Request request =
      request_for_file(sample(kernel.name + ".cu"),
                       kernel.options + (kernel.includes_toolkit_headers ? toolkit_options() : Strings()));
  request.name_expressions = kernel.name_expressions;
  const Compiled miss = expect_served(request, Served::compiled);
  ASSERT_THAT(miss.output.cubin, ::testing::StartsWith("\x7f"
                                                       "ELF"));

  for (const bool restart : {false, true}) {
    if (restart) restart_daemon();
    const Compiled hit = compile(request);
    EXPECT_EQ(hit.served, Served::hit);
    EXPECT_EQ(hit.key, miss.key);
    EXPECT_TRUE(hit.output.cubin == miss.output.cubin);
    EXPECT_EQ(hit.output.lowered_names, miss.output.lowered_names);
    EXPECT_EQ(figure("compiles"), restart ? 0U : 1U);
  }
}

INSTANTIATE_TEST_SUITE_P(Requests, Samples,
                         ::testing::Values(Sample{"saxpy", {}, {}, false},
                                           Sample{"scale", {}, {"scale<float>", "scale<double>"}, false},
                                           Sample{"half_gelu", {}, {}, true},
                                           Sample{"cub_reduce", {}, {}, true},
                                           Sample{"spill", {"--maxrregcount=24"}, {}, false}),
                         [](const auto& named) { return named.param.name; });

using Requests = DaemonTest;

TEST_F(Requests, ThatDifferInTheOrderOfTwoOptionsHaveDifferentKeys) {
  const auto one =
      expect_served(request_for("k.cu", value_kernel(""), {"-DVALUE=1", "-DOTHER"}), Served::compiled);
  const auto other =
      expect_served(request_for("k.cu", value_kernel(""), {"-DOTHER", "-DVALUE=1"}), Served::compiled);
  EXPECT_NE(one.key, other.key);
}

TEST_F(Requests, ForAnotherDriverMissUnlessDriversAreNotMatched) {
  Request request = request_for_file(sample("saxpy.cu"));
  const auto served_for = [&](const char* driver) {
    request.driver = driver;
    return compile(request).served;
  };
  EXPECT_EQ(served_for("13.0"), Served::compiled);
  EXPECT_EQ(served_for("13"), Served::hit);
  EXPECT_EQ(served_for("13.1"), Served::compiled);
  restart_daemon({"--match-driver", "false"});
  EXPECT_EQ(served_for("12.8"), Served::compiled);
  EXPECT_EQ(served_for("13.2"), Served::hit);
}

TEST_F(Requests, AreKeyedByTheirInMemoryHeadersAndNeedNoFiles) {
  Request request = request_for("k.cu", value_kernel("#include \"value.h\""));
  for (const auto& [value, served] :
       {std::pair(1, Served::compiled), {2, Served::compiled}, {1, Served::hit}}) {
    nvrtc_input(request).header_sets = {HeaderSet::of({{"value.h", define_value(value)}})};
    expect_served(request, served);
  }
  SteppedRequest watched(socket(), request);
  EXPECT_EQ(must(watched.finish()).served, Served::hit);
  EXPECT_THAT(watched.probed(), ::testing::IsEmpty());
}

TEST_F(Requests, ThatFailAreStoredWithNvrtcsLog) {
  const Request request = request_for("bad.cu", "__global__ void k() { undeclared(); }\n");
  EXPECT_THAT(expect_served(request, Served::compiled).output.log, HasSubstr("undeclared"));
  EXPECT_EQ(expect_served(request, Served::hit).output.status, nvrtc_compilation_error);
}

TEST_F(Requests, ThatOnlyMentionTheTimeAreStored) {
  write("stamp.h", "// Not __DATE__.\n#define UNUSED __TIME__\n#if 0\n__TIME__\n#endif\n#ifdef __DATE__\n" +
                       define_value(1) + "#endif\n__device__ char text[] = \"__TIME__\";\n");
  const Request request = request_for("k.cu", value_kernel("#include \"stamp.h\""), {"-I."});
  expect_served(request, Served::compiled);
  expect_served(request, Served::hit);
}

TEST_F(Requests, ThatExpandTheTimeInAnyWayGetTheRealOneAndAreNotStored) {
  for (const char* value : {"__TIME__[2]", "JOIN(__TI, ME__)[2]", "TEXT(__TIME__)[3]", "__TI\\\nME__[2]",
                            "__DATE__[3] + 26", "sizeof(__TIME__) + 49"}) {
    SCOPED_TRACE(value);
    const std::string macros =
        "#define JOIN(a, b) a##b\n#define QUOTE(a) #a\n#define TEXT(a) QUOTE(a)\n#define VALUE ";
    expect_served(request_for("k.cu", value_kernel(macros + value)), Served::compiled);
    EXPECT_EQ(figure("entries"), 0U);
  }
}

TEST_F(Requests, WithOptionsThatKcacheRewritesFailAsInNvrtc) {
  write("include/value.h", define_value(1));
  const Strings cases[] = {{"-pch-dir", root()},
                           {"--pch-dir="},
                           {"--pch", "--pch-dir=" + path("missing")},
                           {"--pch=1"},
                           {"--pch", "--pch-dir=" + path("missing"), "--pch-dir=" + root()},
                           {"--pre-include="},
                           {"-I"},
                           {"--include-path="},
                           {"--use-bundled-headers=b"}};
  for (const Strings& options : cases) {
    SCOPED_TRACE(options.front());
    Request request = request_for("k.cu", value_kernel("#include <value.h>"), Strings{"-Iinclude"} + options);
    const Request original = request;
    expect_direct(original,
                  must(CacheClient({{{Endpoint::Kind::named, socket()}}, true}).compile(request)).output);
  }
}

TEST_F(Requests, ThatExpandTheTimeAreNotStored) {
  write("stamp.h", "__device__ char built[] = __DATE__;\n");
  for (const char* source : {"__device__ char built[] = __TIME__;\n", "#include \"stamp.h\"\n"}) {
    for (int turn = 0; turn < 2; ++turn) {
      const Compiled compiled = compile(request_for("k.cu", source, {"-I."}));
      EXPECT_EQ(compiled.output.status, status_success);
      EXPECT_EQ(compiled.served, Served::compiled);
    }
  }
  EXPECT_EQ(figure("entries"), 0U);
}

// Release 0.1.0 stored the result of a __TIME__ or a __DATE__ that a header made by token pasting.
TEST_F(Requests, DistrustAnOldEntryThatShowsATimeButNotANewOne) {
  const Request request = request_for("k.cu", "#include <stamp.h>\n", {"-I."});
  const auto is_distrusted = [&](const std::string& text) {
    write("stamp.h", "#define JOIN(a, b) a##b\n#define WIDE(a) JOIN(L, a)\n" + text + '\n');
    return nvrtc_tool().source_rules()->may_be_faulty(request, direct(request), HiddenFiles::any);
  };
  EXPECT_TRUE(is_distrusted("__device__ char built[] = JOIN(__TI, ME__);"));
  EXPECT_TRUE(is_distrusted("__device__ wchar_t built[] = WIDE(JOIN(__DA, TE__));"));
  EXPECT_TRUE(is_distrusted("#pragma message(JOIN(__DA, TE__))"));
  EXPECT_FALSE(is_distrusted("__device__ char other[] = \"12:34::6 Row 12 2048\";"));

  EXPECT_TRUE(is_distrusted("__device__ char noon[] = \"12:00:00\";"));
  expect_served(request, Served::compiled);
  expect_served(request, Served::hit);
}

// The two zones are 26 hours apart, so their dates always differ.
TEST_F(Requests, ThatExpandTheTimeGetThatOfTheCallersZone) {
  write("k.cu", "__device__ char built[] = \"<\" __DATE__ \" \" __TIME__;\n");
  for (const auto& [zone, hours] : {std::pair("EAST-14", 14), {"WEST12", -12}}) {
    Launch launch = cachectl_launch({"compile", "k.cu", "--arch", "sm_90", "--no-fallback", "-o", "k.cubin"});
    launch.environment["TZ"] = zone;
    const std::time_t before = std::time(nullptr);
    ASSERT_EQ(run(launch).status, 0);
    const std::string cubin = read("k.cubin");
    bool is_found = false;
    for (std::time_t time = before - 1; time <= std::time(nullptr); ++time) {
      const std::time_t local = time + std::time_t{hours} * 3600;
      char text[32];
      std::strftime(text, sizeof text, "<%b %e %Y %T", std::gmtime(&local));
      is_found = is_found || contains(cubin, text);
    }
    EXPECT_TRUE(is_found) << zone;
  }
}

TEST_F(Requests, MayNameTheArchitectureInAnyUsualWay) {
  Request request = request_for_file(sample("saxpy.cu"));
  const Compiled plain = expect_served(request, Served::compiled);
  for (const char* same : {"90", "9.0"}) {
    request.arch = same;
    EXPECT_EQ(compile(request).key, plain.key) << same;
  }
  for (const char* other : {"sm_90a", "sm_100", "sm_100f", "compute_90"}) {
    request.arch = other;
    EXPECT_EQ(expect_served(request, Served::compiled).output.status, status_success) << other;
  }
  request.arch = "sm_91";
  expect_error(request, ErrorCode::invalid_argument, "sm_89, sm_90, sm_90a, ");
}

TEST_F(Requests, TakeAnyLineEndsEncodingAndPath) {
  write("dossier \xc3\xa9t\xe9/value.h", "// caf\xe9\r\n#define VALUE 3");
  Request request = request_for(path("dossier \xc3\xa9t\xe9/mon noyau.cu"),
                                "#include \"value.h\"\r\n// na\xefve\r\n__global__ void k(int* out) {\r\n  "
                                "int unused;\r\n  *out = VALUE;\r\n}");
  EXPECT_THAT(expect_served(request, Served::compiled).output.log, HasSubstr("t\xe9/mon noyau.cu(4)"));
  expect_served(request, Served::hit);
}

TEST_F(Requests, AndResultsMayBeLargerThanOneGrpcMessage) {
  const std::string padding = "// " + std::string(6 * mebibyte, 'x') + "\n";
  write("big.h", padding + define_value(1));
  const Request request = request_for(
      "big.cu", value_kernel(padding + "#include \"big.h\"\n__device__ char table[5 << 20] = {1};"), {"-I."});
  EXPECT_GT(expect_served(request, Served::compiled).output.cubin.size(), 5 * mebibyte);
  restart_daemon();
  expect_served(request, Served::hit);
}

TEST_F(Requests, WithANulByteAreRefused) {
  expect_error(request_for("k.cu", std::string("int a;\0int b;", 13)), ErrorCode::invalid_argument, "NUL");
}

TEST_F(Requests, InOneBatchEndApart) {
  std::vector<Request> batch{request_for("a.cu", value_kernel(define_value(1))),
                             request_for("b.cu", "nonsense"), request_for("c.cu", ""),
                             request_for("a.cu", value_kernel(define_value(1)))};
  batch[2].arch = "sm_11";
  const auto results = client().compile(batch);
  for (const size_t index : {0, 1, 3}) expect_direct(batch[index], must(results[index]).output);
  EXPECT_FALSE(results[2]);
  EXPECT_EQ(figure("compiles"), 2U);
}

}  // namespace
}  // namespace kcache::testing
