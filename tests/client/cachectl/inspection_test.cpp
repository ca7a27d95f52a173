#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

class Inspection : public ReportTest {
 protected:
  std::string key_of(const Request& request) const { return compile(request).key->hex(); }

  std::string explanation(const Request& request) const {
    std::string text;
    const Json explained = report({"explain", key_of(request).substr(0, 10)});
    for (const Json& one : explained["differences"])
      text += one["what"].get<std::string>() + ": " + one["detail"].get<std::string>() + "\n";
    return text;
  }
};

// The number before these words in ptxas's report on the kernel, or zero.
uint64_t reported(const std::string& log, const std::string& kernel, const std::string& words) {
  const size_t start = log.find("Function properties for " + kernel + "\n");
  const std::string own = log.substr(start, log.find("Compiling entry", start) - start);
  const size_t end = own.find(" " + words);
  return end == std::string::npos ? 0 : std::stoull(own.substr(own.rfind(' ', end - 1)));
}

// Each parameter is a template of two copies of the one before, so the name would have 2^35 parts.
TEST_F(Inspection, ShowLeavesASymbolMangledWhoseNameWouldHaveGigabytes) {
  const std::string digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY";
  std::string symbol = "_Z1z1AIiiE";
  for (const char last : digits) symbol += std::string("S_IS") + last + "_S" + last + "_E";
  const std::string text = "__global__ void a(int) {}\nextern \"C\" __global__ void " + symbol + "() {}";
  const Json kernels = report({"show", key_of(request_for("k.cu", text))})["kernels"];
  EXPECT_EQ(kernels.at(0)["demangled"], "a(int)");
  EXPECT_EQ(kernels.at(1)["demangled"], symbol);
}

TEST_F(Inspection, ShowAgreesWithPtxas) {
  for (const std::string arch : {"sm_75", "sm_90", "sm_120"}) {
    for (const std::string name : {"saxpy", "scale", "spill", "half_gelu", "cub_reduce"}) {
      if (arch != "sm_90" && (name == "half_gelu" || name == "cub_reduce")) continue;
      SCOPED_TRACE(::testing::Message() << name << " " << arch);
      Request request = request_for_file(sample(name + ".cu"),
                                         name == "spill" ? Strings{"--maxrregcount=24"} : toolkit_options());
      request.arch = arch;
      if (name == "scale") request.name_expressions = {"scale<float>", "scale<double>"};
      const Json kernels = report({"show", key_of(request)})["kernels"];
      request.options.emplace_back("-Xptxas=-v");
      const std::string log = direct(request).log;
      ASSERT_GE(kernels.size(), name == "scale" ? 2U : 1U);
      for (const Json& kernel : kernels) {
        for (const auto& [field, words] : {std::pair("registers", "registers"),
                                           {"shared_bytes", "bytes smem"},
                                           {"local_bytes", "bytes stack frame"},
                                           {"spill_store_bytes", "bytes spill stores"},
                                           {"spill_load_bytes", "bytes spill loads"}}) {
          EXPECT_EQ(kernel[field], reported(log, kernel["name"], words)) << field;
        }
        EXPECT_EQ(kernel["spills"], name == "spill");
        EXPECT_GT(kernel["occupancy"], 0);
        if (name == "scale") {
          EXPECT_EQ(kernel["constant_bytes"], 4);
        }
      }
    }
  }
}

TEST_F(Inspection, ShowFlagsSpillsForPeople) {
  EXPECT_THAT(cachectl({"show", key_of(request_for_file(sample("spill.cu"), {"--maxrregcount=24"}))}).out,
              HasSubstr("warning: spill spills registers"));
}

TEST_F(Inspection, ShowSaysWhatItHasCut) {
  const std::string text(300'000, 'x');
  const std::string key = key_of(request_for("k.cu", "#error " + text + "\n", {"-DLONG=" + text}));
  const std::string shown = cachectl({"show", key}).out;
  EXPECT_TRUE(contains(shown, "(and more than can be shown)"));
  EXPECT_TRUE(contains(shown, "The log is longer than can be shown"));
}

TEST_F(Inspection, ATraceHasTheLookupQueueFetchesAndNvrtcsPhases) {
  write("value.h", define_value(1));
  const Request request = request_for_file(write("k.cu", value_kernel("#include \"value.h\"")));
  report({"compile", request.name, "--arch", "sm_90", "--trace", "trace.json", "-o", "out"});
  EXPECT_TRUE(read("out") == direct(request).cubin);
  std::map<std::string, Json> spans;
  const Json trace = Json::parse(read("trace.json"));
  for (const Json& event : trace["traceEvents"]) spans[event["name"]] = event;
  for (const char* name : {"lookup", "queue", "fetch", "compile", "CUDA C++ Frontend", "NVVM Optimizer",
                           "PTX Translation", "store"}) {
    ASSERT_TRUE(spans.contains(name)) << name;
    EXPECT_LE(spans[name]["ts"].get<int>() + spans[name]["dur"].get<int>(),
              spans["request: compiled"]["dur"].get<int>());
  }
  EXPECT_EQ(spans["fetch"]["args"]["path"], path("value.h"));
  EXPECT_EQ(compile(request).served, Served::hit);
}

TEST_F(Inspection, ExplainAndStatsNameWhatDiffersFromTheNearestEntry) {
  write("include/value.h", define_value(1));
  Request request = request_for("k.cu", value_kernel("#include <value.h>"), {"-Iinclude"});
  EXPECT_EQ(explanation(request), "");
  write("include/value.h", define_value(2));
  EXPECT_EQ(explanation(request), "header: include/value.h has other content\n");
  request.options.emplace_back("-DFAST");
  EXPECT_EQ(explanation(request), "option: -DFAST is new\n");
  request.driver = "13.0";
  EXPECT_EQ(explanation(request), "driver: 13.0, not none\n");
  request.arch = "sm_80";
  EXPECT_EQ(explanation(request), "architecture: sm_80, not sm_90\n");
  request.toolkit_place = patched_copy("patched", "1");
  report({"toolkit", "add", request.toolkit_place});
  EXPECT_THAT(explanation(request), ::testing::MatchesRegex("toolkit: NVRTC [^\n]*, not NVRTC [^\n]*\n"));

  compile(request);
  const Json stats = report({"stats"});
  for (const char* reason : {"new_source", "files", "options", "driver", "arch", "toolkit"})
    EXPECT_EQ(stats[std::string("miss_") + reason], 1) << reason;
  EXPECT_DOUBLE_EQ(stats["hit_rate"], 1.0 / 7);
  EXPECT_GT(stats["saved_milliseconds"], 0);
  EXPECT_EQ(stats["users"][0]["misses"], 6);
}

TEST_F(Inspection, ListSortsFiltersAndPages) {
  for (const size_t size : {3, 1, 2}) {
    Request request = bulky(1, size * 4096);
    request.name = "size" + std::to_string(size);
    compile(request);
  }
  const auto names = [&](const Strings& flags) {
    std::string joined;
    const Json listed = report(Strings{"list"} + flags);
    for (const Json& entry : listed["entries"]) joined += entry["name"].get<std::string>().substr(4);
    return joined;
  };
  EXPECT_EQ(names({"--sort", "size"}), "321");
  EXPECT_EQ(names({"--sort", "name", "--reverse", "--limit", "2"}), "32");
  EXPECT_EQ(names({"--sort", "name", "--limit", "2", "--page", "2"}), "3");
  EXPECT_EQ(names({"--name", "ze2"}), "2");
  EXPECT_EQ(names({"--arch", "80"}), "");
}

TEST_F(Inspection, DoctorLeavesNoTraceInTheCounters) {
  report({"doctor"});
  for (const char* counter : {"hits", "misses", "compiles", "not_stored", "entries"})
    EXPECT_EQ(figure(counter), 0U) << counter;
}

TEST_F(Inspection, DoctorPassesAGoodSetUpAndSaysHowToFixABadOne) {
  const auto problem_of = [&](const Launch& launch, int status) {
    const Json checked = json_report(launch, status);
    for (const Json& check : checked["checks"]) {
      if (check["status"] == "problem" && !check["fix"].get<std::string>().empty())
        return check["name"].get<std::string>();
    }
    return std::string();
  };
  Launch doctor = cachectl_launch({"doctor"});
  EXPECT_EQ(problem_of(doctor, 0), "");
  EXPECT_EQ(figure("entries"), 0U);
  fs::permissions(root(), fs::perms::all);
  EXPECT_EQ(problem_of(doctor, 1), "permissions");
  fs::permissions(root(), fs::perms::owner_all);
  doctor.environment.insert(
      {{"LD_LIBRARY_PATH", built("../tests/gpu_driver")}, {"STAND_IN_DRIVER", "12080"}});
  EXPECT_THAT(run(doctor).out, HasSubstr("Upgrade the driver"));
  doctor.environment["CUDA_HOME"] = patched_copy("other", "1");
  EXPECT_EQ(problem_of(doctor, 1), "toolkit");
  stop_daemon(SIGTERM);
  EXPECT_EQ(problem_of(doctor, 3), "socket");
}

}  // namespace
}  // namespace kcache::testing
