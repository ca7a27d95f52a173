// The timeline that "cachectl run --trace" writes.

#include <set>

#include "tests/client/compilers/compiler_test.hpp"

namespace kcache::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsSupersetOf;
using ::testing::UnorderedElementsAre;

class RunTrace : public CompilerTest {
 protected:
  void SetUp() override { start_daemon({"--adopt", "anyone"}); }

  void trace(const Launch& program, int status = 0) {
    const Finished finished = run(under_cache(program, {"--trace", "trace.json"}));
    EXPECT_EQ(finished.status, status) << finished.err;
    load("trace.json");
  }

  // Perfetto drops a slice that overlaps another on its track without lying inside it, so this checks that
  // too.
  void load(const std::string& file) {
    slices_.clear();
    std::map<std::pair<int, int>, std::vector<int64_t>> open_ends;
    std::set<std::pair<int, int>> named_tracks;
    const Json whole = Json::parse(read(file));
    for (const Json& event : whole.at("traceEvents")) {
      if (event["name"] == "process_name") process_names_[event["pid"]] = event["args"]["name"];
      if (event["name"] == "thread_name") named_tracks.emplace(event["pid"], event["tid"]);
      if (event["ph"] != "X") continue;
      slices_.push_back(event);
      const std::pair<int, int> track(event["pid"], event["tid"]);
      EXPECT_TRUE(named_tracks.contains(track)) << event;
      std::vector<int64_t>& ends = open_ends[track];
      while (!ends.empty() && ends.back() <= event["ts"]) ends.pop_back();
      EXPECT_TRUE(ends.empty() || end_of(event) <= ends.back()) << event;
      ends.push_back(end_of(event));
      EXPECT_LE(end_of(event), end_of(slices_.front())) << "after the job: " << event;
    }
  }

  static int64_t end_of(const Json& slice) {
    return slice["ts"].get<int64_t>() + slice["dur"].get<int64_t>();
  }

  // The category is a tool, or "step" for the parts of a request.
  std::vector<Json> slices_of(const std::string& category) const {
    std::vector<Json> found;
    for (const Json& slice : slices_) {
      if (slice["cat"] == category) found.push_back(slice);
    }
    return found;
  }

  Strings names_of(const std::string& category) const {
    Strings names;
    for (const Json& slice : slices_of(category)) names.push_back(slice["name"]);
    return names;
  }

  Strings outcomes_of(const std::string& tool) const {
    Strings outcomes;
    for (const Json& slice : slices_of(tool)) outcomes.push_back(slice["args"]["outcome"]);
    return outcomes;
  }

  Launch shell(const std::string& script, const Strings& arguments = {}) const {
    return program(Strings{"/bin/sh", "-c", script} + arguments);
  }

  Launch python(const std::string& script) const {
    Launch started = program({fetched("python") + "/interpreter", "-c", "import kcache\n" + script});
    started.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
    return started;
  }

  std::vector<Json> slices_;
  std::map<int, std::string> process_names_;
};

TEST_F(RunTrace, HasEachProcessOnOneClockWithTheDaemonsSpans) {
  trace(shell(R"("$0" save 1 && "$0" hits 1 && exit 7)", {built("library-user")}), 7);
  ASSERT_THAT(names_of("NVRTC"), ElementsAre("miss: saxpy.cu", "hit: saxpy.cu"));
  const std::vector<Json> compiles = slices_of("NVRTC");
  EXPECT_NE(compiles[0]["pid"], compiles[1]["pid"]);
  EXPECT_LE(end_of(compiles[0]), compiles[1]["ts"]);
  EXPECT_EQ(process_names_[compiles[0]["pid"]], "library-user");
  EXPECT_EQ(compiles[1]["args"]["key"], report({"list"})["entries"][0]["key"]);
  EXPECT_EQ(compiles[1]["args"]["kernels"], Json::array({"saxpy"}));
  EXPECT_THAT(names_of("step"), IsSupersetOf({"lookup", "queue", "compile", "store"}));
}

TEST_F(RunTrace, GivesEachThreadAndEachRequestOfABatchATrack) {
  write("value.h", "");
  for (const char* mode : {"threads", "save"}) {
    trace(program({built("library-user"), mode, "4"}));
    std::set<int> tracks;
    for (const Json& slice : slices_of("NVRTC")) tracks.insert(slice["tid"].get<int>());
    EXPECT_EQ(tracks.size(), 4U) << mode;
  }
}

TEST_F(RunTrace, HasTheFragmentsOfALinkAndTheFilesThatTheyFetch) {
  write("value.h", "#define VALUE 1\n");
  write("caller.cu", "extern __device__ int f();\n__global__ void k(int* x) { *x = f(); }");
  write("callee.cu", "#include \"value.h\"\n__device__ int f() { return VALUE; }");
  trace(cachectl_launch({"link", "caller.cu", "callee.cu", "--arch", "sm_90"}));
  EXPECT_THAT(names_of("NVRTC"), UnorderedElementsAre("miss: caller.cu", "miss: callee.cu"));
  EXPECT_THAT(names_of("nvJitLink"), ElementsAre("miss: caller.cu + callee.cu"));
  EXPECT_THAT(names_of("step"), IsSupersetOf({"fetch", "link"}));
}

TEST_F(RunTrace, HasTheCallsOfAnUnmodifiedProgramAndWhyEachWasBypassed) {
  Launch client = python_client({"core"});
  trace(client);
  EXPECT_EQ(outcomes_of("NVRTC"), Strings(4, "miss"));
  EXPECT_THAT(outcomes_of("nvJitLink"), Contains("miss"));
  client.environment["KCACHE_DISABLE"] = "1";
  trace(client);
  EXPECT_EQ(outcomes_of("NVRTC"), Strings(4, "bypass"));
  // Each of the two links shows the call that left it to nvJitLink.
  EXPECT_EQ(outcomes_of("nvJitLink"), Strings(2, "bypass"));
  EXPECT_EQ(slices_of("NVRTC").at(0)["args"]["reason"], "KCACHE_DISABLE is set");

  trace(program({fetched("python") + "/interpreter", source_file("tests/frameworks/nvvm_calls.py"),
                 nvcc_toolkit(), "add:1", "compile:-arch=compute_90"}));
  EXPECT_THAT(outcomes_of("libNVVM"), ElementsAre("miss"));
}

TEST_F(RunTrace, HasTheLibrarysOwnCompileWhenNoDaemonAnswers) {
  stop_daemon(SIGTERM);
  trace(program({built("library-user"), "save", "1"}));
  EXPECT_THAT(names_of("NVRTC"), ElementsAre("not served: saxpy.cu", "bypass: saxpy.cu"));
}

TEST_F(RunTrace, HasRunsOfNvccAndOfTriton) {
  write("k.cu", "__global__ void k() {}");
  trace(shell(R"(for turn in 1 2; do "$0" -ptx k.cu; done; KCACHE_DISABLE=1 "$0" -ptx k.cu)", {nvcc_path()}));
  EXPECT_THAT(names_of("nvcc"), ElementsAre("miss: k.cu", "hit: k.cu", "bypass: nvcc"));
  EXPECT_THAT(names_of("step"), IsSupersetOf({"lookup", "build", "store"}));

  Launch triton =
      program({fetched("triton") + "/interpreter", source_file("tests/frameworks/triton_kernels.py"), "1"});
  triton.environment["PYTHONPATH"] = fetched("triton");
  for (const std::string outcome : {"miss", "hit"}) {
    triton.environment["TRITON_CACHE_DIR"] = path(outcome);
    trace(triton);
    EXPECT_THAT(names_of("triton"), ElementsAre(::testing::StartsWith(outcome + ": scale")));
  }
}

TEST_F(RunTrace, NamesAKernelInPlaceOfAProgramNameThatSaysNothing) {
  trace(python(R"(
source = 'extern "C" __global__ void scale() {}'
for name in ["mine.cu", "default_program", "0123456789abcdef" * 2 + ".cubin.cu", "/tmp/tmpx8k2q1zw.cu"]:
    kcache.compile(source, name=name, arch="sm_90")
kcache.compile(source, name="default_program", arch="compute_90")
kcache.compile(source, name="default_program", arch="sm_90", options=["-dlto"], name_expressions=["scale"]))"));
  Strings titles;
  for (const std::string& name : names_of("NVRTC")) titles.push_back(name.substr(name.find(": ") + 2));
  EXPECT_THAT(titles, ElementsAre("mine.cu", "scale", "scale", "scale", "scale", "scale"));
}

TEST_F(RunTrace, NamesAKernelOfANamelessProgramThatDoesNotCompile) {
  trace(python(R"(
import contextlib
with contextlib.suppress(kcache.Error):
    kcache.compile("__global__ void scale() { undeclared; }", name="default_program", arch="sm_90"))"));
  EXPECT_THAT(names_of("NVRTC"), ElementsAre("miss: scale"));
}

TEST_F(RunTrace, StaysValidJsonWhateverANameHolds) {
  const std::string name = "a\"b\\c\x1b\xff\xc3\xa9.cu";
  write(name, "");
  trace(cachectl_launch({"compile", name, "--arch", "sm_90"}));
  EXPECT_THAT(names_of("NVRTC"), ElementsAre("miss: a\"b\\c\x1b\xef\xbf\xbd\xc3\xa9.cu"));
}

TEST_F(RunTrace, HasTheUnfinishedWorkOfAJobThatIsKilled) {
  trace(python("import os\nkcache.get_or_build('mine', 'key', lambda: os.kill(os.getpid(), 9))"),
        128 + SIGKILL);
  EXPECT_THAT(outcomes_of("mine"), ElementsAre("unfinished"));
}

TEST_F(RunTrace, HasWhatRunsUnderAnotherRunInside) {
  const Launch saving = program({built("library-user"), "save", "1"});
  trace(under_cache(under_cache(saving, {"--summary"}), {"--trace", "inner.json"}));
  EXPECT_THAT(outcomes_of("NVRTC"), ElementsAre("miss"));
  load("inner.json");
  EXPECT_THAT(outcomes_of("NVRTC"), ElementsAre("miss"));
}

TEST_F(RunTrace, LeavesSnapshotsAsARunWithoutItDoes) {
  trace(python(R"(
for number in range(4):
    source = f"#include <cuda_fp16.h>\n__global__ void k(int* x) {{ *x = {number}; }}"
    kcache.compile(source, arch="sm_90", options=["-I)" +
               fs::path(toolkit().directory).replace_filename("include").string() + "\"])"));
  EXPECT_THAT(names_of("step"), Contains("compile, from a snapshot"));
}

TEST_F(RunTrace, RefusesAFileThatCannotBeWrittenBeforeTheJobStarts) {
  write("plain", "");
  const Launch job = shell(": > started");
  for (const std::string& file : Strings{"absent/trace.json", "plain/trace.json", ".", std::string(300, 'x')})
    expect_refusal(under_cache(job, {"--trace", file}), 1, "cannot write " + file);
  EXPECT_THAT(run(under_cache(job, {"--trace", "both", "--record", "./both"})).err, HasSubstr("both name"));
  EXPECT_FALSE(fs::exists("started"));
  EXPECT_FALSE(fs::exists("both"));
}

TEST_F(RunTrace, KeepsTheJobsStatusIfTheFileCannotBeWrittenInTheEnd) {
  const Finished finished = run(under_cache(shell("mkdir trace.json"), {"--trace", "trace.json"}));
  EXPECT_EQ(finished.status, 0);
  EXPECT_THAT(finished.err, HasSubstr("trace.json: Is a directory"));
}

}  // namespace
}  // namespace kcache::testing
