#include <algorithm>
#include <cstdio>

#include "tests/bench/comparison.hpp"

namespace kcache::testing {
namespace {

bool missed_a_target = false;

}  // namespace

void require(bool holds, const std::string& what) {
  if (!holds) throw std::runtime_error("the benchmark is void: " + what);
}

double quantile(std::vector<double> values, double part) {
  std::sort(values.begin(), values.end());
  return values[static_cast<size_t>(part * static_cast<double>(values.size()))];
}

double resident_megabytes(pid_t process) {
  return std::stod(status_field(process, "VmRSS")) * 1024 / 1e6;
}

void report(benchmark::State& state, const std::string& figures, bool is_met) {
  missed_a_target = missed_a_target || !is_met;
  state.SetLabel(figures + (is_met ? ": met" : ": MISSED"));
}

std::string compare(benchmark::State& state, Target target, const Turn& work, const Turn& baseline) {
  std::vector<double> ours;
  std::vector<double> theirs;
  while (state.KeepRunning()) {
    theirs.push_back(1e3 * baseline());
    ours.push_back(1e3 * work());
    state.SetIterationTime(ours.back() / 1e3);
  }
  const double own = quantile(ours, 0.5);
  const double base = quantile(theirs, 0.5);
  const double figures[] = {own / base, base / own, own - base};
  constexpr const char* names[] = {"ratio", "times faster", "ms more"};
  const double figure = figures[target.kind];
  char label[160];
  std::snprintf(label, sizeof label, "median %.3f ms, baseline %.3f ms, %s %.2f, target %g", own, base,
                names[target.kind], figure, target.value);
  report(state, label, target.kind == Target::times_faster ? figure >= target.value : figure <= target.value);
  return label;
}

Turn process(const Launch& launch) {
  return [launch] {
    return seconds_for([&] {
      const Finished finished = run(launch);
      require(finished.status == 0, launch.command[0] + " failed: " + finished.err);
    });
  };
}

Turn mean_of_a_row(Turn call) {
  return [call = std::move(call)] {
    constexpr int calls = 50;
    double total = 0;
    for (int turn = 0; turn < calls; ++turn) total += call();
    return total / calls;
  };
}

Turn hits_on(const TestBed& bed, std::vector<Request> requests) {
  const auto client = std::make_shared<CacheClient>(bed.client());
  Strings cubins;
  for (const auto& result : client->compile(requests)) cubins.push_back(must(result).output.cubin);
  return [client, cubins, requests, turn = size_t{0}]() mutable {
    const size_t index = turn++ % requests.size();
    Compiled hit;
    const double took = seconds_for([&] {
      Request& request = requests[index];
      nvrtc_input(request).source = Content::of(std::move(nvrtc_input(request).source.text));
      hit = must(client->compile(request));
    });
    require(hit.served == core::Served::hit && hit.output.cubin == cubins[index], "not a hit");
    return took;
  };
}

TestBed& shared_bed() {
  static TestBed bed;
  [[maybe_unused]] static const bool started = (bed.start_daemon(), true);
  return bed;
}

void in_turns(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Unit(benchmark::kMillisecond);
}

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
