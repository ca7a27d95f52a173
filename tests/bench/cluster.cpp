#include <csignal>

#include "tests/bench/comparison.hpp"
#include "tests/support/redis_server.hpp"

namespace kcache::testing {
namespace {

// A new daemon with an empty store each turn, and a new process.
void empty_node_with_a_warm_cluster(benchmark::State& state) {
  const Scratch scratch;
  const RedisServer redis(scratch);
  const Strings compile =
      Strings{"compile", sample("cub_reduce.cu"), "--arch", "sm_90", "--no-fallback", "-o", "out", "--"} +
      toolkit_options();
  const auto on_a_new_node = [&](bool is_first) {
    TestBed node;
    node.start_daemon(cluster_flags(scratch, redis));
    const double took = process(node.cachectl_launch(compile))();
    node.wait_for_figure(is_first ? "cluster_published" : "cluster_hits", 1);
    state.counters[is_first ? "written_B" : "read_B"] =
        static_cast<double>(node.figure(is_first ? "cluster_written_bytes" : "cluster_read_bytes"));
    return took;
  };
  on_a_new_node(true);
  compare(
      state, {Target::times_faster, 30}, [&] { return on_a_new_node(false); },
      process(shared_bed().direct_launch(request_for_file(sample("cub_reduce.cu"), toolkit_options()))));
}

void hit_with_redis_frozen(benchmark::State& state) {
  TestBed beds[2];
  RedisServer redis(beds[0]);
  beds[0].start_daemon(cluster_flags(beds[0], redis) + Strings{"--cluster-timeout", "500ms"});
  beds[1].start_daemon();
  const Request request = request_for_file(sample("saxpy.cu"));
  const Turn hit = hits_on(beds[0], {request});
  beds[0].wait_for_figure("cluster_published", 1);
  state.counters["written_B"] = static_cast<double>(beds[0].figure("cluster_written_bytes"));
  redis.process().signal(SIGSTOP);
  beds[0].compile(request_for("other.cu", ""));
  compare(state, {Target::ratio_at_most, 1.1}, mean_of_a_row(hit),
          mean_of_a_row(hits_on(beds[1], {request})));
}

BENCHMARK(empty_node_with_a_warm_cluster)->Apply(in_turns)->Iterations(7);
BENCHMARK(hit_with_redis_frozen)->Apply(in_turns)->Iterations(300);

}  // namespace
}  // namespace kcache::testing
