#include <future>
#include <random>

#include "tests/bench/comparison.hpp"
// The fixtures come first, as they mean the inside's Served and Output.
#include <kcache/kcache.hpp>
#include <nlohmann/json.hpp>

namespace kcache::testing {
namespace {

// Runs tests/frameworks/triton_kernels.py in a new process, and checks that every run gives the same cubins.
class TritonRuns {
 public:
  TritonRuns() { bed_.start_daemon(); }

  // Each of these has an empty TRITON_CACHE_DIR, but for the second.
  double compiling() { return seconds(launch(new_name())); }
  double from_own_cache() { return seconds(launch("own")); }
  double from_kcache() { return under_kcache("warm", "hits"); }
  double into_kcache(const std::string& scope) { return under_kcache(scope, "misses"); }

  std::string new_name() { return std::to_string(++names_); }

 private:
  static constexpr int kernels = 16;

  Launch launch(const std::string& cache_folder) const {
    Launch python = bed_.launch({fetched("triton") + "/interpreter",
                                 source_file("tests/frameworks/triton_kernels.py"), std::to_string(kernels)});
    python.environment["PYTHONPATH"] = fetched("triton");
    python.environment["TRITON_CACHE_DIR"] = bed_.path(cache_folder);
    return python;
  }

  double under_kcache(const std::string& scope, const std::string& counter) {
    Launch python = TestBed::under_cache(launch(new_name()));
    python.environment["KCACHE_SCOPE"] = content_digest(scope).hex();
    const uint64_t before = bed_.figure(counter);
    const double took = seconds(python);
    require(bed_.figure(counter) == before + kernels, "not " + counter);
    return took;
  }

  double seconds(const Launch& python) {
    const Finished finished = run(python);
    require(finished.status == 0, finished.err);
    const auto report = nlohmann::json::parse(finished.out);
    if (cubins_.empty()) cubins_ = report["cubins"];
    require(report["cubins"] == cubins_, "the cubins differ");
    return report["seconds"];
  }

  TestBed bed_;
  nlohmann::json cubins_;
  int names_ = 0;
};

void triton_hits_against_compiling(benchmark::State& state) {
  TritonRuns runs;
  runs.into_kcache("warm");
  compare(
      state, {Target::times_faster, 30}, [&] { return runs.from_kcache(); },
      [&] { return runs.compiling(); });
}

void triton_hits_against_its_own_cache(benchmark::State& state) {
  TritonRuns runs;
  runs.into_kcache("warm");
  runs.from_own_cache();
  compare(
      state, {Target::ratio_at_most, 3}, [&] { return runs.from_kcache(); },
      [&] { return runs.from_own_cache(); });
}

void triton_misses(benchmark::State& state) {
  TritonRuns runs;
  compare(
      state, {Target::ratio_at_most, 1.05}, [&] { return runs.into_kcache(runs.new_name()); },
      [&] { return runs.compiling(); });
}

// One client supplies 200 MB and gets them back, while another has small hits in a row. The baseline is the
// slowest hit beside a thread that keeps a core as busy, but does not call the daemon.
void slowest_hit_beside_a_result_of_200_mb(benchmark::State& state) {
  TestBed bed;
  bed.start_daemon({"--supplied", "per-user"});
  const Turn hit = hits_on(bed, {request_for_file(sample("saxpy.cu"))});
  kcache::Options options;
  options.socket = bed.socket();
  options.fallback = false;
  const kcache::Client client(options);
  kcache::Files files;
  files["large"].resize(200'000'000);
  std::ranges::generate(files["large"], std::mt19937(1));

  std::chrono::duration<double> took(1);
  const auto slowest_hit_during = [&](const std::function<void()>& work) {
    auto working = std::async(std::launch::async, work);
    double slowest = 0;
    while (working.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready)
      slowest = std::max(slowest, hit());
    working.get();
    return slowest;
  };
  int turn = 0;
  const auto supply_and_get = [&] {
    const std::string key = std::to_string(++turn);
    state.counters["supply_s"] =
        seconds_for([&] { client.get_or_build("large", key, [&] { return files; }); });
    kcache::Built found;
    state.counters["get_s"] =
        seconds_for([&] { found = client.get_or_build("large", key, [] { return kcache::Files(); }); });
    require(found.files == files, "the result differs");
    took = std::chrono::duration<double>(state.counters["supply_s"] + state.counters["get_s"]);
  };
  const auto keep_busy = [&] {
    const auto end = std::chrono::steady_clock::now() + took;
    while (std::chrono::steady_clock::now() < end) benchmark::DoNotOptimize(kcache::Files(files));
  };
  compare(
      state, {Target::milliseconds_more, 10}, [&] { return slowest_hit_during(supply_and_get); },
      [&] { return slowest_hit_during(keep_busy); });
}

// Times tests/bench/large_results.py, as hooks get and put their results from Python.
void large_result(benchmark::State& state, const std::string& call, size_t bytes, double target,
                  const Strings& flags = {}) {
  TestBed bed;
  bed.start_daemon(Strings{"--supplied", "per-user"} + flags);
  const auto turn = [&](const std::string& what) {
    Launch python = bed.launch({fetched("python") + "/interpreter",
                                source_file("tests/bench/large_results.py"), what, std::to_string(bytes)});
    python.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
    const Finished finished = run(python);
    require(finished.status == 0, finished.err);
    return std::stod(finished.out);
  };
  compare(
      state, {Target::ratio_at_most, target}, [&] { return turn(call); }, [&] { return turn("read"); });
}

BENCHMARK_CAPTURE(large_result, get_35_mb, "get", 35'000'000, 3)->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(large_result, get_35_mb_in_memory, "get", 35'000'000, 3, {"--memory-cache", "128M"})
    ->Apply(in_turns)
    ->Iterations(3);
BENCHMARK_CAPTURE(large_result, get_1_mb, "get", 1'000'000, 14)->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(large_result, put_35_mb, "put", 35'000'000, 6)->Apply(in_turns)->Iterations(3);
// A client that waits for a heartbeat in the middle of its pieces is far beyond this target.
BENCHMARK_CAPTURE(large_result, put_1_mb, "put", 1'000'000, 200)->Apply(in_turns)->Iterations(3);
BENCHMARK(triton_hits_against_compiling)->Apply(in_turns)->Iterations(3);
BENCHMARK(triton_hits_against_its_own_cache)->Apply(in_turns)->Iterations(9);
BENCHMARK(triton_misses)->Apply(in_turns)->Iterations(7);
BENCHMARK(slowest_hit_beside_a_result_of_200_mb)->Apply(in_turns)->Iterations(5);

}  // namespace
}  // namespace kcache::testing
