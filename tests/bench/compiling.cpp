#include <sys/stat.h>

#include <cmath>
#include <filesystem>

#include "common/base/text.hpp"
#include "tests/bench/comparison.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

constexpr auto ratio = Target::ratio_at_most;

int next_number() {
  static int number = 0;
  return ++number;
}

// Most of this time is the machine's round trip, so it has no target.
void small_hit(benchmark::State& state) {
  const Turn hits = mean_of_a_row(hits_on(shared_bed(), {request_for_file(sample("saxpy.cu"))}));
  std::vector<double> times;
  while (state.KeepRunning()) state.SetIterationTime(times.emplace_back(hits()));
  report(state, std::to_string(std::lround(quantile(times, 0.5) * 1e6)) + " µs", true);
}

void cub_hit(benchmark::State& state) {
  const Request request = request_for_file(sample("cub_reduce.cu"), toolkit_options());
  const Turn hit = hits_on(shared_bed(), {request});
  SteppedRequest watched(shared_bed().socket(), request);
  require(must(watched.finish()).served == core::Served::hit && watched.digests_asked() == 0,
          "the probes were not seen once");
  state.counters["probes"] = static_cast<double>(watched.probed().size());
  compare(state, {ratio, 2}, hit, [&] {
    return seconds_for([&] {
      struct stat status {};
      for (const std::string& path : watched.probed()) stat(path.c_str(), &status);
    });
  });
}

// From a new process, which is given both as source.
void new_operator(benchmark::State& state, bool against_one_source) {
  TestBed& bed = shared_bed();
  Strings options;
  for (const std::string& option : toolkit_options()) options.push_back("--nvrtc-option=" + option);
  const Turn link = process(bed.cachectl_launch(Strings{"link", sample("lto_reduce.cu"), "operator.cu",
                                                        "--arch", "sm_90", "--no-fallback", "-o", "out"} +
                                                options));
  const Turn fresh = [&] {
    bed.write("operator.cu", "extern \"C\" __device__ float transform(float x) { return x * x + " +
                                 std::to_string(next_number()) + "; }\n");
    return link();
  };
  fresh();
  process(bed.cachectl_launch(Strings{"compile", sample("lto_reduce.cu"), "--arch", "sm_90", "--emit",
                                      "ltoir", "-o", "heavy.ltoir", "--"} +
                              toolkit_options()))();
  Launch both = bed.launch({built("link-direct"), linker_library(), "out", "heavy.ltoir", "operator.cu", "--",
                            "-arch=sm_90", "-lto"});
  both.environment.insert({{"NVRTC", toolkit().libraries.front()}, {"LD_LIBRARY_PATH", toolkit().directory}});
  const Launch whole = bed.direct_launch(request_for(
      "whole.cu", must(read_file(sample("lto_reduce.cu"))) + bed.read("operator.cu"), toolkit_options()));
  compare(state, against_one_source ? Target{Target::times_faster, 10} : Target{ratio, 1.2}, fresh,
          process(against_one_source ? whole : both));
}

// The client prints the seconds of CuPy's own call.
void preload_cupy(benchmark::State& state) {
  const auto call = [](bool with_cache) {
    const Launch client = shared_bed().python_client({"cupy"});
    const Finished finished = run(with_cache ? TestBed::under_cache(client) : client);
    require(finished.status == 0, finished.err);
    return std::stod(finished.err);
  };
  call(true);
  compare(
      state, {Target::times_faster, 30}, [&] { return call(true); }, [&] { return call(false); });
}

// The whole process is timed. Its kernel has an option that no other has, so no snapshot can serve it.
void preload_cold(benchmark::State& state) {
  const auto turn = [&](bool with_cache) {
    Launch launch = shared_bed().direct_launch(
        request_for_file(sample("saxpy.cu"), {"-DTURN=" + std::to_string(next_number())}));
    launch.environment["KCACHE_SOCKET"] = shared_bed().socket();
    const uint64_t misses = shared_bed().figure("misses");
    const double took = process(with_cache ? TestBed::under_cache(launch) : launch)();
    require(shared_bed().figure("misses") == misses + (with_cache ? 1 : 0), "not a miss");
    return took;
  };
  compare(
      state, {ratio, 1.15}, [&] { return turn(true); }, [&] { return turn(false); });
}

// Each turn has no daemon and no store. The job is one small compile, so nothing hides the daemon's start.
void first_run_in_a_new_container(benchmark::State& state) {
  const TestBed bed;
  const Launch plain = bed.direct_launch(request_for_file(sample("saxpy.cu")));
  Launch job = TestBed::under_cache(plain);
  job.environment.insert({{"KCACHE_SYSTEM_SOCKET", bed.path("none")},
                          {"XDG_CACHE_HOME", bed.path("cache")},
                          {"CUDA_HOME", toolkit().directory}});
  const auto first_run = [&] {
    const double took = process(job)();
    const Finished stats = run({{built("cachectl"), "list", "--json"}, job.environment});
    require(run({{built("cachectl"), "stop"}, job.environment}).status == 0, "no daemon was started");
    require(contains(stats.out, "saxpy.cu"), "nothing was stored");
    std::filesystem::remove_all(bed.path("cache"));
    return took;
  };
  compare(state, {Target::milliseconds_more, 127}, first_run, process(plain));
}

void preload_start(benchmark::State& state) {
  compare(state, {Target::milliseconds_more, 1},
          process({{"/bin/true"}, {{"LD_PRELOAD", built("../lib/libkcache-preload.so")}}}),
          process({{"/bin/true"}}));
}

void idle_memory(benchmark::State& state) {
  double megabytes = 0;
  while (state.KeepRunning()) megabytes = resident_megabytes(shared_bed().daemon().pid());
  report(state, std::to_string(static_cast<int>(megabytes)) + " MB resident, target 100", megabytes < 100);
}

BENCHMARK(small_hit)->Apply(in_turns)->Iterations(500);
BENCHMARK(cub_hit)->Apply(in_turns)->Iterations(300);
BENCHMARK_CAPTURE(new_operator, against_one_source, true)->Apply(in_turns)->Iterations(7);
BENCHMARK_CAPTURE(new_operator, against_direct_link, false)->Apply(in_turns)->Iterations(21);
BENCHMARK(preload_cupy)->Apply(in_turns)->Iterations(3);
BENCHMARK(preload_cold)->Apply(in_turns)->Iterations(31);
BENCHMARK(first_run_in_a_new_container)->Apply(in_turns)->Iterations(7);
BENCHMARK(preload_start)->Apply(in_turns)->Iterations(301);
BENCHMARK(idle_memory)->Iterations(1);

}  // namespace
}  // namespace kcache::testing
