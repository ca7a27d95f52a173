#include <unistd.h>

#include <filesystem>
#include <list>

#include "tests/bench/comparison.hpp"

// Misses, against NVRTC in a process that has already compiled once. Each kernel is new, and has a new name.
namespace kcache::testing {
namespace {

// Describes a kind of kernel. Each one has a number of its own in place of the @ in `text`.
struct Kernels {
  Strings write(const TestBed& bed, int count) const {
    static int last_number = 0;
    Strings files;
    for (int turn = 0; turn < count; ++turn) {
      const std::string number = std::to_string(++last_number);
      std::string source = text;
      source.replace(source.find('@'), 1, number);
      files.push_back("kernel_" + number + ".cu");
      bed.write(files.back(), source);
    }
    return files;
  }

  std::string text;
  Strings options = toolkit_options();
};

// Returns a sample whose kernel has the @ at the end of its name.
std::string numbered_sample(const std::string& name) {
  std::string text = must(read_file(sample(name)));
  return text.insert(text.find('(', text.find("__global__")), "@");
}

// Returns the seconds that one process takes to compile this many new kernels.
double row(const TestBed& bed, const Kernels& kernels, int count, bool with_cache, int names = 0) {
  const Launch program =
      bed.nvrtc_user(Strings{built("nvrtc-row"), toolkit().libraries.front(), with_cache ? "cold" : "warm",
                             std::to_string(names)} +
                     kernels.write(bed, count) + Strings{"--", "-arch=sm_90"} + kernels.options);
  const uint64_t misses = bed.figure("misses");
  const Finished finished = run(with_cache ? TestBed::under_cache(program) : program);
  require(finished.status == 0, finished.err);
  require(bed.figure("misses") == misses + (with_cache ? count : 0), "not every kernel was a miss");
  return std::stod(finished.out);
}

using SetUp = void (*)(const TestBed&);

// Each turn has a new daemon with an empty store, in a new folder.
void compare_on_empty_cache(benchmark::State& state, double target, const Kernels& kernels, int count,
                            SetUp set_up = nullptr) {
  const auto turn = [&](bool with_cache) {
    TestBed bed;
    bed.start_daemon();
    if (set_up != nullptr) set_up(bed);
    const double took = row(bed, kernels, count, with_cache);
    if (with_cache) wait_until("there is a snapshot", [&] { return bed.figure("pch_built") > 0; });
    return took;
  };
  compare(
      state, {Target::ratio_at_most, target}, [&] { return turn(true); }, [&] { return turn(false); });
}

void sixty_kernels(benchmark::State& state, const std::string& prefix, double target) {
  compare_on_empty_cache(state, target, {prefix + numbered_sample("saxpy.cu")}, 60);
}

void unseen_cub(benchmark::State& state) {
  compare_on_empty_cache(state, 1.1, {numbered_sample("cub_reduce.cu")}, 1);
}

// The job's own processes keep every core busy, as data loaders do. They share the daemon's cgroup and
// session.
void misses_on_busy_cores(benchmark::State& state, const std::string& name, int count) {
  std::list<Process> loaders;
  for (long core = 0; core < sysconf(_SC_NPROCESSORS_ONLN); ++core)
    loaders.emplace_back(Launch{{"/bin/sh", "-c", "while :; do :; done"}});
  compare_on_empty_cache(state, 1.3, {numbered_sample(name)}, count);
}

// NVRTC writes its precompiled header into the working directory.
void own_pch(benchmark::State& state, const Strings& options) {
  compare_on_empty_cache(state, 1, {numbered_sample("cub_reduce.cu"), toolkit_options() + options}, 10);
}

// The headers are in the last folders.
void include_folders(benchmark::State& state, const std::string& name) {
  constexpr int folders = 300;
  Strings options;
  for (int number = 0; number < folders; ++number) options.push_back("-Ifolder" + std::to_string(number));
  compare_on_empty_cache(state, 1.5, {numbered_sample(name), options + toolkit_options()}, 1,
                         [](const TestBed& bed) {
                           for (int number = 0; number < folders; ++number)
                             bed.write("folder" + std::to_string(number) + "/other.h", "");
                         });
}

// The daemon has compiled one such kernel before.
void compare_after_one(benchmark::State& state, double target, const Kernels& kernels) {
  TestBed bed;
  bed.start_daemon();
  bed.write("early.h", "#define EARLY 1\n");
  row(bed, kernels, 1, true);
  compare(
      state, {Target::times_faster, target}, [&] { return row(bed, kernels, 1, true); },
      [&] { return row(bed, kernels, 1, false); });
}

void seen_cub(benchmark::State& state, double target, const std::string& before, const Strings& options) {
  compare_after_one(state, target, {before + numbered_sample("cub_reduce.cu"), toolkit_options() + options});
}

// The library has two megabytes of templates and inline functions.
void pasted_library(benchmark::State& state) {
  std::string library;
  for (int number = 0; number < 6000; ++number) {
    const std::string name = "part" + std::to_string(number);
    library +=
        "namespace " + name +
        " {\ntemplate <class T> struct Pair {\n  T first, second;\n"
        "  __device__ T sum() const { return first + second; }\n};\n"
        "__device__ inline float mix(float x, float y) {\n  Pair<float> pair{x, y};\n"
        "  for (int i = 0; i < 4; ++i) pair.first = fmaf(pair.sum(), x, y);\n  return pair.first;\n}\n}\n";
  }
  compare_after_one(
      state, 3, {library + "extern \"C\" __global__ void k@(float* x) { *x = part7::mix(x[1], x[2]); }\n"});
}

void cupy_kernels(benchmark::State& state) {
  std::string digests[2];
  const auto turn = [&](bool with_cache) {
    TestBed bed;
    bed.start_daemon();
    Launch program = bed.python_client({});
    program.command.back() = source_file("tests/frameworks/cupy_kernels.py");
    const Finished finished = run(with_cache ? TestBed::under_cache(program) : program);
    require(finished.status == 0, finished.err);
    digests[with_cache ? 1 : 0] = finished.out;
    require(!with_cache || (bed.figure("misses") >= 40 && digests[0] == digests[1]),
            "these were not the same 40 kernels");
    state.counters["kernels"] = static_cast<double>(std::ranges::count(finished.out, '\n'));
    return std::stod(finished.err);
  };
  compare(
      state, {Target::ratio_at_most, 0.6}, [&] { return turn(true); }, [&] { return turn(false); });
}

// The processes are timed from the start of the first to the exit of the last.
void one_kernel_for_64_processes(benchmark::State& state) {
  const Kernels kernels{numbered_sample("cub_reduce.cu")};
  const auto herd = [&] {
    TestBed bed;
    bed.start_daemon();
    const std::string file = kernels.write(bed, 1).front();
    const double took = seconds_for([&] {
      std::list<Process> ranks;
      for (int rank = 0; rank < 64; ++rank) {
        ranks.emplace_back(bed.cachectl_launch(Strings{"compile", file, "--arch", "sm_90", "--no-fallback",
                                                       "-o", std::to_string(rank) + ".cubin", "--"} +
                                               kernels.options));
      }
      for (Process& rank : ranks) require(rank.wait().status == 0, "cachectl failed");
    });
    require(bed.figure("compiles") == 1, "there was not exactly one compile");
    return took;
  };
  compare(state, {Target::ratio_at_most, 1.3}, herd, [&] { return row(shared_bed(), kernels, 1, false); });
}

// In proportion, eight times as many names take eight times as long. The target leaves room for the
// processor's caches.
void lowered_names(benchmark::State& state) {
  const Kernels kernels{"template <int N> __device__ int variable;\n// @\n"};
  compare(
      state, {Target::ratio_at_most, 12}, [&] { return row(shared_bed(), kernels, 1, true, 32'000); },
      [&] { return row(shared_bed(), kernels, 1, true, 4'000); });
}

BENCHMARK_CAPTURE(sixty_kernels, plain, "", 0.9)->Apply(in_turns)->Iterations(5);
BENCHMARK_CAPTURE(sixty_kernels, fp16, "#include <cuda_fp16.h>\n", 0.7)->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(seen_cub, plain, 7, "", {})->Apply(in_turns)->Iterations(7);
BENCHMARK_CAPTURE(seen_cub, code_before, 3,
                  "#pragma nv_diag_suppress 550\n__device__ int early() { return 1; }\n", {})
    ->Apply(in_turns)
    ->Iterations(3);
BENCHMARK_CAPTURE(seen_cub, lineinfo, 3, "", {"-lineinfo"})->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(seen_cub, warnings, 3, "static __device__ void never_called() {}\n#include <cuda_fp16.h>\n",
                  {})
    ->Apply(in_turns)
    ->Iterations(3);
BENCHMARK_CAPTURE(seen_cub, pre_include, 3, "", {"--pre-include=early.h"})->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(seen_cub, ptxas_verbose, 3, "", {"-Xptxas=-v"})->Apply(in_turns)->Iterations(3);
BENCHMARK(pasted_library)->Apply(in_turns)->Iterations(5);
BENCHMARK(cupy_kernels)->Apply(in_turns)->Iterations(1);
BENCHMARK_CAPTURE(own_pch, plain, {"--pch"})->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(own_pch, lineinfo, {"--pch", "-lineinfo"})->Apply(in_turns)->Iterations(3);
BENCHMARK(unseen_cub)->Apply(in_turns)->Iterations(9);
BENCHMARK_CAPTURE(misses_on_busy_cores, small, "saxpy.cu", 30)->Apply(in_turns)->Iterations(5);
BENCHMARK_CAPTURE(misses_on_busy_cores, cub, "cub_reduce.cu", 1)->Apply(in_turns)->Iterations(7);
BENCHMARK_CAPTURE(include_folders, fp16, "half_gelu.cu")->Apply(in_turns)->Iterations(9);
BENCHMARK_CAPTURE(include_folders, cub, "cub_reduce.cu")->Apply(in_turns)->Iterations(3);
BENCHMARK(one_kernel_for_64_processes)->Apply(in_turns)->Iterations(7);
BENCHMARK(lowered_names)->Apply(in_turns)->Iterations(3);

}  // namespace
}  // namespace kcache::testing
