#include <unistd.h>

#include <atomic>
#include <future>

#include "tests/bench/comparison.hpp"
#include "tests/bench/filling.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

constexpr uid_t other_user = 4001;

// Compares the 99th percentile of the hits during `disturbance` with that on the idle daemon. A long pause
// would be only one of many samples, so the slowest hit is reported too.
void compare_slow_hits(benchmark::State& state, const TestBed& bed,
                       const std::function<void()>& disturbance) {
  const Turn hit = hits_on(bed, {request_for_file(sample("saxpy.cu"))});
  std::vector<double> slowest;
  const auto disturbed = [&] {
    std::atomic<bool> is_over = false;
    auto other = std::async(std::launch::async, [&] {
      const std::shared_ptr<void> on_exit(nullptr, [&](void* /*nothing*/) { is_over = true; });
      disturbance();
    });
    std::vector<double> times{hit()};
    while (!is_over) times.push_back(hit());
    other.get();
    slowest.push_back(std::ranges::max(times));
    return quantile(times, 0.99);
  };
  const auto idle = [&] {
    wait_until("the daemon is idle", [&] { return bed.figure("running") + bed.figure("queued") == 0; });
    std::vector<double> times(3000);
    for (double& time : times) time = hit();
    return quantile(times, 0.99);
  };
  compare(state, {Target::ratio_at_most, 5}, disturbed, idle);
  state.counters["slowest_ms"] = 1e3 * quantile(slowest, 0.5);
}

void slowest_hits_during_an_upload(benchmark::State& state) {
  if (geteuid() != 0) return state.SkipWithError("acting as another user needs root");
  TestBed bed;
  bed.start_daemon();
  std::string blanks;
  blanks.resize(55'000'000, ' ');
  const std::string file = bed.write("large.cu", blanks);
  int turn = 0;
  compare_slow_hits(state, bed, [&] {
    const std::string define = "-DTURN=" + std::to_string(++turn);
    const Finished sent =
        run(bed.as_user(other_user, {"compile", file, "--arch", "sm_90", "--no-fallback", "--", define}));
    require(contains(sent.out, "compiled"), "the large source was not compiled: " + sent.err);
  });
}

// Each purge looks at 100,000 entries, and removes a ninth of them.
void slowest_hits_during_a_purge(benchmark::State& state) {
  if (geteuid() != 0) return state.SkipWithError("acting as another user needs root");
  TestBed bed;
  fill_store(bed, 100'000, other_user);
  bed.start_daemon();
  int turn = 0;
  compare_slow_hits(state, bed, [&] {
    const Finished purged =
        run(bed.as_user(other_user, {"purge", "--name", "filler-" + std::to_string(++turn)}));
    require(contains(purged.out, "11111 entries"), "the purge failed: " + purged.out + purged.err);
  });
}

// The other user sends 1,000 new kernels, and leaves when ten have been compiled.
void slowest_hits_while_the_queue_fills(benchmark::State& state) {
  if (geteuid() != 0) return state.SkipWithError("acting as another user needs root");
  TestBed bed;
  bed.start_daemon();
  const std::string source = must(read_file(sample("saxpy.cu")));
  int number = 0;
  compare_slow_hits(state, bed, [&] {
    const auto flood = stream_as(other_user, bed.socket());
    for (uint64_t id = 1; id <= 1000; ++id)
      flood->send(id,
                  encode_request(id, request_for("k.cu", source + "// " + std::to_string(++number)), true));
    for (int compiled = 0; compiled < 10;)
      compiled += std::holds_alternative<Compiled>(must(flood->receive()).body) ? 1 : 0;
    require(bed.figure("queued") > 900, "the queue is not full");
  });
}

BENCHMARK(slowest_hits_during_an_upload)->Apply(in_turns)->Iterations(7);
BENCHMARK(slowest_hits_during_a_purge)->Apply(in_turns)->Iterations(7);
BENCHMARK(slowest_hits_while_the_queue_fills)->Apply(in_turns)->Iterations(7);

}  // namespace
}  // namespace kcache::testing
