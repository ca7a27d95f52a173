// These benchmarks need tests/bench/peers.sh.

#include <filesystem>

#include "tests/bench/comparison.hpp"

namespace kcache::testing {
namespace {

// Compiles one kernel to an object, in either of two checkouts, with nvcc alone or through a cache.
class NvccRuns {
 public:
  explicit NvccRuns(const std::string& kernel) {
    bed_.start_daemon();
    for (const std::string checkout : {"one", "two"})
      wait_until_settled(bed_.write(checkout + "/kernel.cu", must(read_file(sample(kernel)))));
  }

  double plain() const { return process(nvcc("one", {}))(); }

  double through_kcache(const std::string& checkout, const std::string& scope,
                        const std::string& counter) const {
    Launch launch = TestBed::under_cache(nvcc(checkout, {}));
    launch.environment["KCACHE_SCOPE"] = content_digest(scope).hex();
    const uint64_t before = bed_.figure(counter);
    const double took = process(launch)();
    require(bed_.figure(counter) == before + 1, "not " + counter);
    return took;
  }

  // Returns a turn that is a hit of ccache, in its fastest mode, or of sccache. Both stay in their first
  // checkout.
  Turn hits_of(const std::string& peer) {
    const std::string program = fetched("peers") + "/bin/" + peer;
    if (peer == "sccache") {
      Launch server = with_peer_settings(bed_.launch({program}));
      server.environment.insert({{"SCCACHE_START_SERVER", "1"}, {"SCCACHE_NO_DAEMON", "1"}});
      server_.emplace(server);
      wait_until("sccache listens", [&] { return std::filesystem::exists(bed_.path("sccache.sock")); });
    }
    const Launch statistics =
        with_peer_settings(bed_.launch({program, peer == "ccache" ? "--print-stats" : "--show-stats"}));
    const auto hits = [statistics, line = peer == "ccache" ? "direct_cache_hit" : "Cache hits"] {
      const std::string said = run(statistics).out;
      return std::stoi(said.substr(said.find(line) + std::string_view(line).size()));
    };
    const Turn compile = process(with_peer_settings(nvcc("one", {program})));
    compile();
    return [=] {
      const int before = hits();
      const double took = compile();
      require(hits() > before, "not a hit of " + peer);
      return took;
    };
  }

 private:
  Launch nvcc(const std::string& checkout, const Strings& launcher) const {
    Launch launch =
        bed_.launch(launcher + Strings{fetched("nvcc") + "/nvidia/cu13/bin/nvcc", "-arch=sm_80", "-std=c++17",
                                       "--expt-relaxed-constexpr",
                                       "-I" + fetched("cutlass") + "/cutlass_library/source/include", "-c",
                                       bed_.path(checkout + "/kernel.cu"), "-o", "kernel.o"});
    launch.environment["PATH"] = "/usr/bin:/bin";
    launch.directory = bed_.path(checkout);
    return launch;
  }

  Launch with_peer_settings(Launch launch) const {
    launch.environment.insert({{"HOME", bed_.root()},
                               {"PATH", "/usr/bin:/bin"},
                               {"CCACHE_DIR", bed_.path("ccache")},
                               {"SCCACHE_DIR", bed_.path("sccache")},
                               {"SCCACHE_SERVER_UDS", bed_.path("sccache.sock")}});
    return launch;
  }

  TestBed bed_;
  std::optional<Process> server_;
};

// kcache's hits are in the checkout that did not compile.
void nvcc_hit(benchmark::State& state, const char* kernel, const std::string& baseline, Target target) {
  NvccRuns runs(kernel);
  runs.through_kcache("one", "warm", "misses");
  const Turn plain = [&] { return runs.plain(); };
  compare(
      state, target, [&] { return runs.through_kcache("two", "warm", "hits"); },
      baseline == "nvcc" ? plain : runs.hits_of(baseline));
}

void nvcc_miss(benchmark::State& state, const char* kernel) {
  NvccRuns runs(kernel);
  int turn = 0;
  compare(
      state, {Target::ratio_at_most, 1.15},
      [&] { return runs.through_kcache("one", std::to_string(++turn), "misses"); },
      [&] { return runs.plain(); });
}

// Each turn writes the source into a new folder, and compiles it with DeepGEMM's command.
void deep_gemm(benchmark::State& state, const std::string& counter, Target target) {
  TestBed bed;
  bed.start_daemon();
  int turn = 0;
  const auto in_new_folder = [&] {
    const std::string folder = "tmp/" + std::to_string(++turn) + "-0123abcd-4567abcd-89abcdef";
    const std::string source = bed.write(folder + "/kernel.cu", must(read_file(sample("deep_gemm.cu"))));
    Launch launch =
        bed.launch({fetched("nvcc") + "/nvidia/cu13/bin/nvcc", source, "--cubin", "--output-file",
                    bed.path(folder + "/kernel.cubin"), "--gpu-architecture=sm_90a", "-O3", "-std=c++20",
                    "--ptxas-options=--register-usage-level=10", "--expt-relaxed-constexpr",
                    "--expt-extended-lambda", "--diag-suppress=39,161,174,177,186,940", "--include-path",
                    fetched("deep-gemm") + "/deep_gemm/include"});
    launch.environment["PATH"] = "/usr/bin:/bin";
    launch.directory = bed.path(folder);
    return launch;
  };
  const auto cached = [&](const std::string& expected) {
    Launch launch = TestBed::under_cache(in_new_folder());
    launch.environment["KCACHE_SCOPE"] = content_digest(counter == "hits" ? "" : std::to_string(turn)).hex();
    const uint64_t before = bed.figure(expected);
    const double took = process(launch)();
    require(bed.figure(expected) == before + 1, "not " + expected);
    return took;
  };
  if (counter == "hits") cached("misses");
  compare(
      state, target, [&] { return cached(counter); }, [&] { return process(in_new_folder())(); });
}

void nvvm_hit_of_numba(benchmark::State& state) {
  TestBed bed;
  bed.start_daemon({"--adopt", "anyone"});
  const std::string start =
      "import runpy, site, sys; site.addsitedir(sys.argv[1]); "
      "runpy.run_path(sys.argv[2], run_name='__main__')";
  Launch python = bed.launch({fetched("numba") + "/interpreter", "-c", start, fetched("numba"),
                              source_file("tests/frameworks/numba_kernels.py")});
  python.environment["CUDA_HOME"] = fetched("numba") + "/nvidia/cu13";
  python.environment["PATH"] = "/usr/bin:/bin:/usr/sbin:/sbin";
  std::string ptx;
  const auto seconds = [&](const Launch& launch) {
    const Finished finished = run(launch);
    require(finished.status == 0, finished.err);
    const std::string code = finished.out.substr(finished.out.find(' '));
    if (ptx.empty()) ptx = code;
    require(code == ptx, "the PTX differs");
    return std::stod(finished.out);
  };
  seconds(TestBed::under_cache(python));
  const Turn warm = [&] {
    const uint64_t hits = bed.figure("hits");
    const double took = seconds(TestBed::under_cache(python));
    require(bed.figure("hits") == hits + 2, "verifying and compiling are not both hits");
    return took;
  };
  compare(state, {Target::times_faster, 10}, warm, [&] { return seconds(python); });
}

constexpr Target against_nvcc{Target::times_faster, 30};
constexpr Target against_sccache{Target::times_faster, 10};
constexpr Target against_ccache{Target::ratio_at_most, 2};

BENCHMARK_CAPTURE(nvcc_hit, cub_against_nvcc, "cub_reduce.cu", "nvcc", against_nvcc)
    ->Apply(in_turns)
    ->Iterations(3);
BENCHMARK_CAPTURE(nvcc_hit, cub_against_sccache, "cub_reduce.cu", "sccache", against_sccache)
    ->Apply(in_turns)
    ->Iterations(5);
BENCHMARK_CAPTURE(nvcc_hit, cub_against_ccache, "cub_reduce.cu", "ccache", against_ccache)
    ->Apply(in_turns)
    ->Iterations(31);
BENCHMARK_CAPTURE(nvcc_hit, cutlass_against_nvcc, "cutlass_gemm.cu", "nvcc", against_nvcc)
    ->Apply(in_turns)
    ->Iterations(3);
BENCHMARK_CAPTURE(nvcc_hit, cutlass_against_sccache, "cutlass_gemm.cu", "sccache", against_sccache)
    ->Apply(in_turns)
    ->Iterations(5);
BENCHMARK_CAPTURE(nvcc_hit, cutlass_against_ccache, "cutlass_gemm.cu", "ccache", against_ccache)
    ->Apply(in_turns)
    ->Iterations(31);
BENCHMARK_CAPTURE(nvcc_miss, small, "saxpy.cu")->Apply(in_turns)->Iterations(11);
BENCHMARK_CAPTURE(nvcc_miss, cub, "cub_reduce.cu")->Apply(in_turns)->Iterations(7);
BENCHMARK_CAPTURE(nvcc_miss, cutlass, "cutlass_gemm.cu")->Apply(in_turns)->Iterations(5);
BENCHMARK_CAPTURE(deep_gemm, hit, "hits", against_nvcc)->Apply(in_turns)->Iterations(3);
BENCHMARK_CAPTURE(deep_gemm, miss, "misses", Target{Target::ratio_at_most, 1.15})
    ->Apply(in_turns)
    ->Iterations(3);
BENCHMARK(nvvm_hit_of_numba)->Apply(in_turns)->Iterations(9);

}  // namespace
}  // namespace kcache::testing
