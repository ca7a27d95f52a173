// Each benchmark takes turns between kcache and its baseline, so that both meet the same machine,
// and reports the two medians and their ratio. docs/performance.md has the method and the figures.

#include <benchmark/benchmark.h>
#include <sys/stat.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <list>

#include "tests/support/stepped_request.hpp"
#include "tests/support/test_bed.hpp"

namespace kcache::testing {
namespace {

bool missed_a_target = false;

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("the benchmark is void: " + what);
}

template <typename Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

std::string verdict(bool met) {
  missed_a_target = missed_a_target || !met;
  return met ? "met" : "MISSED";
}

// Both functions return the seconds that one turn took.
void compare(benchmark::State& state, double target, const std::function<double()>& work,
             const std::function<double()>& baseline) {
  std::vector<double> ours;
  std::vector<double> theirs;
  while (state.KeepRunning()) {
    theirs.push_back(baseline());
    ours.push_back(work());
    state.SetIterationTime(ours.back());
  }
  const double ratio = median(ours) / median(theirs);
  char label[128];
  std::snprintf(label, sizeof label,
                "median %.3f ms, baseline %.3f ms, ratio %.2f, target %.1f: ", 1e3 * median(ours),
                1e3 * median(theirs), ratio, target);
  state.SetLabel(label + verdict(ratio <= target));
}

// One daemon for all, so that its memory is measured after real work.
TestBed& shared_bed() {
  static TestBed bed;
  [[maybe_unused]] static const bool started = (bed.start_daemon(), true);
  return bed;
}

// From the source text to the cubin, with the hashing of the source and the check of the toolkit.
std::function<double()> hits_for(const std::string& file, const Strings& options) {
  const auto client = std::make_shared<CacheClient>(shared_bed().client());
  Request first = request_for_file(file, options);
  const std::string cubin = must(client->compile(first)).output.cubin;
  return [=, source = first.source.text] {
    Compiled hit;
    const double took = seconds_for([&] {
      Request request = request_for(file, source, options);
      hit = must(client->compile(request));
    });
    require(hit.served == Served::hit && hit.output.cubin == cubin, "not a hit");
    return took;
  };
}

// Calls this short overlap the daemon's clean-up after the call before. In a row, each kind pays for its own.
std::function<double()> mean_of_a_row(std::function<double()> call) {
  return [call = std::move(call)] {
    constexpr int calls = 50;
    double total = 0;
    for (int turn = 0; turn < calls; ++turn) total += call();
    return total / calls;
  };
}

void small_hit(benchmark::State& state) {
  const auto connection = must(GrpcConnection::open(shared_bed().socket()));
  compare(state, 1.0, mean_of_a_row(hits_for(sample("saxpy.cu"), {})), mean_of_a_row([&] {
            return seconds_for([&] { must(connection->call("/kcache.v1.Admin/Ping", "")); });
          }));
}

void cub_hit(benchmark::State& state) {
  const auto hit = hits_for(sample("cub_reduce.cu"), toolkit_options());
  SteppedRequest watched(shared_bed().socket(), request_for_file(sample("cub_reduce.cu"), toolkit_options()));
  require(must(watched.finish()).served == Served::hit && watched.digests_asked() == 0,
          "the probes were not seen once");
  state.counters["probes"] = static_cast<double>(watched.probed().size());
  compare(state, 2.0, hit, [&] {
    return seconds_for([&] {
      struct stat status {};
      for (const std::string& path : watched.probed()) stat(path.c_str(), &status);
    });
  });
}

// Whole processes on both sides, from start to exit, each writing its cubin. The kernel is new each turn.
double cold_processes(TestBed& bed, const std::string& name, const Strings& options, int count) {
  static int turn = 0;
  bed.write(name, must(read_file(sample(name))) + "// " + std::to_string(++turn) + "\n");
  const uint64_t compiles = bed.figure("compiles");
  const double took = seconds_for([&] {
    std::list<Process> ranks;
    for (int rank = 0; rank < count; ++rank) {
      const std::string out = std::to_string(rank) + ".cubin";
      ranks.emplace_back(bed.cachectl_launch(
          Strings{"compile", name, "--arch", "sm_90", "--no-fallback", "-o", out, "--"} + options));
    }
    for (Process& rank : ranks) require(rank.wait().status == 0, "cachectl failed");
  });
  require(bed.figure("compiles") == compiles + 1, "there was not exactly one compile");
  return took;
}

double direct_process(const TestBed& bed, const std::string& name, const Strings& options) {
  const Launch launch = bed.direct_launch(request_for(name, must(read_file(sample(name))), options));
  return seconds_for([&] { require(run(launch).status == 0, "NVRTC failed"); });
}

void cold_miss(benchmark::State& state, const std::string& name, bool with_headers) {
  const Strings options = with_headers ? toolkit_options() : Strings();
  compare(
      state, 1.1, [&] { return cold_processes(shared_bed(), name, options, 1); },
      [&] { return direct_process(shared_bed(), name, options); });
}

// A new daemon each turn: its stat memo is empty too.
void cold_cub_64_processes(benchmark::State& state) {
  const auto herd = [] {
    TestBed bed;
    bed.start_daemon();
    return cold_processes(bed, "cub_reduce.cu", toolkit_options(), 64);
  };
  compare(state, 1.5, herd, [] { return direct_process(shared_bed(), "cub_reduce.cu", toolkit_options()); });
}

void idle_memory(benchmark::State& state) {
  TestBed& bed = shared_bed();
  double megabytes = 0;
  while (state.KeepRunning()) megabytes = std::stod(status_field(bed.daemon().pid(), "VmRSS")) * 1024 / 1e6;
  state.SetLabel(std::to_string(static_cast<int>(megabytes)) +
                 " MB resident, target 100: " + verdict(megabytes < 100));
}

void in_turns(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(small_hit)->Apply(in_turns)->Iterations(500);
BENCHMARK(cub_hit)->Apply(in_turns)->Iterations(500);
BENCHMARK_CAPTURE(cold_miss, small, "saxpy.cu", false)->Apply(in_turns)->Iterations(41);
BENCHMARK_CAPTURE(cold_miss, cub, "cub_reduce.cu", true)->Apply(in_turns)->Iterations(15);
BENCHMARK(cold_cub_64_processes)->Apply(in_turns)->Iterations(9);
BENCHMARK(idle_memory)->Iterations(1);

}  // namespace
}  // namespace kcache::testing

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  try {
    // Freshly unpacked files would be hashed on every request.
    kcache::testing::wait_until_settled(kcache::testing::toolkit().libraries.front());
    benchmark::RunSpecifiedBenchmarks();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return kcache::testing::missed_a_target ? 1 : 0;
}
