#include <unistd.h>

#include "tests/bench/comparison.hpp"
#include "tests/support/bad_clients.hpp"
#include "tests/support/stepped_request.hpp"

namespace kcache::testing {
namespace {

Request numbered(int number) {
  return request_for("saxpy.cu", must(read_file(sample("saxpy.cu"))) + "// " + std::to_string(number));
}

void slowest_hits_beside_bad_clients(benchmark::State& state) {
  TestBed bed;
  bed.start_daemon();
  const Request large = request_for("k.cu", "__device__ char table[8 << 20] = {1};");
  bed.compile(large);
  const Turn hit = hits_on(bed, {numbered(0)});
  const auto percentile = [&](bool has_bad_clients) {
    std::optional<BadClients> bad;
    if (has_bad_clients) bad.emplace(bed.socket(), large);
    std::vector<double> times(3000);
    for (double& time : times) time = hit();
    require(!bad || bad->are_still_connected(), "the slow clients were dropped");
    return quantile(times, 0.99);
  };
  compare(
      state, {Target::ratio_at_most, 2}, [&] { return percentile(true); }, [&] { return percentile(false); });
}

// With one worker, waiting for one compile makes a miss take twice as long.
void miss_behind_another_users_thousand(benchmark::State& state) {
  if (geteuid() != 0) return state.SkipWithError("acting as another user needs root");
  TestBed bed;
  bed.start_daemon({"--workers", "1"});
  CacheClient client = bed.client();
  int number = 0;
  const auto miss = [&](bool is_flooded) {
    std::optional<SteppedRequest> flood;
    if (is_flooded) {
      require(seteuid(4001) == 0, "cannot change user");
      flood.emplace(bed.socket(), request_for("k.cu", ""));
      require(seteuid(0) == 0, "cannot change back");
      for (uint64_t id = 2; id < 1100; ++id)
        flood->stream().send(id, encode_request(id, numbered(++number), true));
    }
    wait_until("the queue is as meant", [&] {
      // The daemon's leave to send more has to be read.
      return is_flooded ? flood->stream().receive() && bed.figure("queued") >= 1000
                        : bed.figure("queued") + bed.figure("running") == 0;
    });
    Request request = numbered(++number);
    return seconds_for([&] { must(client.compile(request)); });
  };
  compare(
      state, {Target::ratio_at_most, 2}, [&] { return miss(true); }, [&] { return miss(false); });
}

BENCHMARK(slowest_hits_beside_bad_clients)->Apply(in_turns)->Iterations(7);
BENCHMARK(miss_behind_another_users_thousand)->Apply(in_turns)->Iterations(15);

}  // namespace
}  // namespace kcache::testing
