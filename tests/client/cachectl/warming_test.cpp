#include "tests/support/fixtures.hpp"
#include "tests/support/json_report.hpp"

namespace kcache::testing {
namespace {

using Warming = ReportTest;

TEST_F(Warming, CompilesAManifestForEachArchitectureAndDriver) {
  write("project/include/value.h", define_value(1));
  write("project/k.cu", value_kernel("#include <value.h>"));
  write("project/kernels.toml",
        "[[kernel]]\nfile = \"k.cu\"\noptions = [\"-Iinclude\"]\n\n[[link]]\ninputs = "
        "[\"k.cu\"]\nnvrtc_options = [\"-Iinclude\"]\n");
  expect_refusal({"warm", "project/kernels.toml", "--driver", "13.0"}, 2, "Give --arch");
  expect_refusal({"warm", "project/kernels.toml", "--arch", "90"}, 2, "Give --driver");
  const Strings warm{"warm", "project/kernels.toml", "--arch", "sm_80,9.0", "--driver", "12.8", "--driver",
                     "13.0"};
  EXPECT_EQ(report(warm)["compiled"], 8);
  EXPECT_EQ(report(warm)["hits"], 8);
  fs::current_path("project");
  Request request = request_for_file("k.cu", {"-Iinclude"});
  request.driver = "12.8";
  EXPECT_EQ(compile(request).served, Served::hit);
}

TEST_F(Warming, NamesTheLineOfAMistakeAndEachKernelThatFails) {
  const std::pair<std::string, std::string> cases[] = {
      {"\n[[kernel]]\nsorce = \"\"\n", "m.toml:3: unknown key \"sorce\". The keys are "},
      {"[[kernel]]\nfile = \"missing.cu\"\n", "m.toml:2: cannot read"},
      {"archs = [\"hopper\"]\n", "m.toml:1: \"hopper\" is not an architecture"},
      {"[kernel]\nsource = \"\"\n", "m.toml:1: kernel takes a list"},
      {"[[kernel]]\nsource = \"nonsense\"\nname = \"bad.cu\"\n[[kernel]]\nsource = \"\"\n",
       "m.toml:1 (bad.cu) for sm_90"}};
  for (const auto& [text, message] : cases)
    expect_refusal({"warm", write("m.toml", text), "--arch", "90", "--driver", "none"}, 1, message);
  EXPECT_EQ(figure("entries"), 2U);
}

TEST_F(Warming, OfARecordedRunNeedsRoomForItsHeadersOnceAndSaysIfThereIsNone) {
  SKIP_UNLESS_MOUNTS();
  Request request = request_for("k.cu", value_kernel("#include <value.h>"));
  nvrtc_input(request).header_sets = {
      HeaderSet::of({{"value.h", define_value(1) + std::string(4 * mebibyte, ' ')}})};
  const Strings thrice{"/bin/sh", "-c", R"(for n in 1 2 3; do "$@" -DN=$n || exit; done)", "sh"};
  const auto record_with_room = [&](const std::string& size) {
    EXPECT_TRUE(mount_private(path(size), ("size=" + size).c_str()));
    Launch job = under_cache(nvrtc_user(thrice + direct_launch(request).command), {"--record", "job.toml"});
    job.environment["TMPDIR"] = path(size);
    return run(job);
  };
  const Finished whole = record_with_room("6m");
  ASSERT_EQ(whole.status, 0) << whole.err;
  const std::string manifest = read("job.toml");
  cachectl({"purge", "--all"});
  EXPECT_EQ(report({"warm", "--driver", "any", "job.toml"})["compiled"], 3);

  const Finished cut = record_with_room("1m");
  EXPECT_EQ(cut.status, 1);
  EXPECT_THAT(cut.err, HasSubstr("job.toml lacks requests"));
  EXPECT_TRUE(read("job.toml") == manifest);
}

TEST_F(Warming, FromARecordedRunLeavesThatRunNothingToCompile) {
  write("value.h", define_value(1));
  Request odd = request_for("odd.cu", value_kernel("// caf\xe9 \"\"\" \\\\ \r\n#include \"value.h\""),
                            {"-I.", "-DQ=\"'\""});
  const std::vector<Launch> programs{launch({built("call-sequences"), "0", "1"}), direct_launch(odd)};
  for (size_t index = 0; index < programs.size(); ++index) {
    Launch program = programs[index];
    program.environment["KCACHE_SOCKET"] = socket();
    ASSERT_EQ(run(under_cache(program, {"--record", "run.toml"})).status, 0);
    report({"purge", "--all"});
    EXPECT_EQ(report({"warm", "run.toml", "--driver", "none"})["compiled"], 2 - index);
    EXPECT_THAT(run(under_cache(program, {"--summary"})).err, HasSubstr("0 misses, 0 joined, 0 bypassed"));
  }
  EXPECT_EQ(report({"warm", "run.toml", "--driver", "none", "--arch", "80,86"})["compiled"], 2);
}

TEST_F(Warming, FromARecordedRunCoversWhatRanUnderAnotherRunInside) {
  Launch program = direct_launch(numbered(1));
  program.environment["KCACHE_SOCKET"] = socket();
  ASSERT_EQ(run(under_cache(program, {"--record", "plain.toml"})).status, 0);
  for (const Strings& inner : {Strings{"--summary"}, {"--trace", "trace.json"}, {"--record", "inner.toml"}}) {
    write("outer.toml", "");
    ASSERT_EQ(run(under_cache(under_cache(program, inner), {"--record", "outer.toml"})).status, 0);
    EXPECT_EQ(read("outer.toml"), read("plain.toml")) << inner[0];
  }
  EXPECT_EQ(read("inner.toml"), read("plain.toml"));
}

TEST_F(Warming, ABundleMovesEntriesToAnotherNode) {
  write("include/value.h", define_value(1));
  const Request including = request_for("k.cu", value_kernel("#include <value.h>"), {"-Iinclude"});
  const Request large = request_for("large.cu", "__device__ char table[5 << 20] = {1};");
  compile(including);
  compile(large);
  EXPECT_EQ(report({"export", "all.bundle"})["entries"], 2);
  EXPECT_EQ(report({"export", "none.bundle", "--arch", "80"})["entries"], 0);
  restart_daemon({"--store", path("other")});
  EXPECT_EQ(report({"import", "all.bundle"})["entries"], 2);
  expect_served(including, Served::hit);
  expect_served(large, Served::hit);
  write("include/value.h", define_value(2));
  expect_served(including, Served::compiled);
}

TEST_F(Warming, ForAnyDriverServesEveryDriverWhetherOrNotTheDaemonMatchesThem) {
  write("m.toml", "[[kernel]]\nfile = \"" + write("k.cu", value_kernel(define_value(1))) + "\"\n");
  report({"warm", "m.toml", "--arch", "90", "--driver", "any"});
  report({"export", "any.bundle"});
  for (const std::string matches : {"true", "false"}) {
    restart_daemon({"--store", path(matches), "--config", write("c.toml", "match_driver = " + matches)});
    EXPECT_EQ(report({"import", "any.bundle"})["cannot_hit"], Json::array());
    EXPECT_EQ(report({"purge", "--stale"})["entries"], 0);
    Request request = request_for_file(path("k.cu"));
    for (const char* driver : {"", "12.8", "13.2"}) {
      request.driver = driver;
      expect_served(request, Served::hit);
    }
  }
}

TEST_F(Warming, AnImportSaysWhyItsEntriesCannotHit) {
  Request request = numbered(1);
  request.driver = "12.4";
  compile(request);
  report({"export", "bundle"});
  // cachectl remembers the version of a driver's file, and other tests give the original another version.
  fs::copy(built("../tests/gpu_driver"), "driver");
  const auto notes_with_gpu = [&](const char* arch) {
    Launch import = cachectl_launch({"import", "bundle"});
    import.environment.insert({{"LD_LIBRARY_PATH", path("driver")}, { "STAND_IN_GPUS", arch }});
    return run(import).err;
  };
  EXPECT_THAT(notes_with_gpu("86"), HasSubstr("1 entry is for sm_90, but the first GPU here is sm_86"));
  EXPECT_THAT(notes_with_gpu("90"), Not(HasSubstr("GPU")));

  stop_daemon(SIGTERM);
  start_daemon(Launch{{built("kcached"), "--socket", socket(), "--store", path("other"), "--toolkit",
                       patched_copy("patched", "1")}});
  EXPECT_THAT(cachectl({"import", "bundle"}).err, HasSubstr("only once the daemon has their toolkit"));
}

TEST_F(Warming, ADamagedBundleChangesNothing) {
  for (const int value : {1, 2}) compile(numbered(value));
  report({"export", "good"});
  report({"purge", "--all"});
  const std::string good = read("good");
  std::string flipped = good;
  flipped[good.size() - 500] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {flipped, "damaged"},
      {good.substr(0, good.size() - 100), "truncated"},
      {good + "x", "damaged"},
      {"", "is not one"},
      {"kcache bundle 5\n" + good.substr(16), "has the format 5"}};
  for (const auto& [bytes, message] : cases) expect_refusal({"import", write("bad", bytes)}, 1, message);
  EXPECT_EQ(figure("entries"), 0U);
}

TEST_F(Warming, SaysWhyABundleCannotBeOpened) {
  stop_daemon(SIGTERM);
  expect_refusal({"import", write("file", "") + "/bundle"}, 1, "Not a directory");
}

TEST_F(Warming, ExitsAsUnreachableThoughALaterItemFailsForAnotherReason) {
  stop_daemon(SIGTERM);
  write("nul.cu", std::string("int a\0b", 7));
  write("m.toml", "[[kernel]]\nsource = \"\"\n[[link]]\ninputs = [\"nul.cu\"]\n");
  expect_refusal({"warm", "m.toml", "--arch", "90", "--driver", "none"}, 3, "NUL byte");
}

TEST_F(Warming, SaysWhatWasNotKeptAndAnEmptyRecordingReplacesNothing) {
  const std::string text = "[[kernel]]\nsource = \"__device__ char built[] = __TIME__;\"\n";
  const Strings warm{"warm", write("m.toml", text), "--arch", "90", "--driver", "none"};
  EXPECT_THAT(cachectl(warm).err, HasSubstr("1 result was not stored"));
  EXPECT_THAT(cachectl({"run", "--record", "m.toml", "--", "/bin/true"}).err,
              HasSubstr("nothing was recorded"));
  EXPECT_EQ(read("m.toml"), text);
  write("m.toml", "");
  expect_refusal(warm, 1, "has no [[kernel]]");
}

}  // namespace
}  // namespace kcache::testing
