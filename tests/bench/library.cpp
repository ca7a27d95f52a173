#include <kcache/kcache.hpp>

#include <csignal>
#include <map>
#include <sstream>

#include "common/base/text.hpp"
#include "tests/bench/comparison.hpp"

namespace kcache::testing {
namespace {

Launch user(const Strings& arguments) {
  return shared_bed().launch(Strings{built("library-user")} + arguments);
}

void new_process_against_nvrtc(benchmark::State& state) {
  process(user({"save", "1"}))();
  Launch nvrtc = user({"nvrtc", toolkit().libraries.front()});
  nvrtc.environment["LD_LIBRARY_PATH"] = toolkit().directory;
  compare(state, {Target::times_faster, 15}, process(user({"hits", "1"})), process(nvrtc));
}

void new_process_against_files(benchmark::State& state, const std::string& count) {
  process(user({"save", count}))();
  compare(state, {Target::ratio_at_most, 2}, process(user({"hits", count})), process(user({"files", count})));
}

void header_set_hit(benchmark::State& state) {
  std::map<std::string, std::string> headers;
  for (int index = 0; index < 662; ++index)
    headers["library/header" + std::to_string(index) + ".h"] = "// " + std::string(12'100, 'x') + "\n";
  const kcache::HeaderSet set(headers);
  kcache::Options options;
  options.socket = shared_bed().socket();
  const kcache::Client client(options);
  const std::string text = must(read_file(sample("saxpy.cu")));
  const auto hit = [&](bool with_set) {
    const auto compile = [&, with_set] {
      kcache::Source source("saxpy.cu", text);
      return client.compile(with_set ? source.arch("sm_90").headers(set) : source.arch("sm_90"));
    };
    compile();
    return mean_of_a_row([compile] {
      return seconds_for([&] { require(compile().served() == kcache::Served::hit, "not a hit"); });
    });
  };
  compare(state, {Target::ratio_at_most, 1.2}, hit(true), hit(false));
}

// Each side reports the mean of a row of hits on its open connection.
void python_hit(benchmark::State& state) {
  kcache::Options options;
  options.socket = shared_bed().socket();
  const kcache::Client client(options);
  const std::string text = must(read_file(sample("saxpy.cu")));
  constexpr int row = 2000;
  const auto hit = [&] { return client.compile(kcache::Source("saxpy.cu", text).arch("sm_90")); };
  hit();
  Launch python =
      shared_bed().launch({fetched("python") + "/interpreter", source_file("tests/bench/python_hits.py"),
                           sample("saxpy.cu"), std::to_string(row)});
  python.environment["PYTHONPATH"] = built("../lib/python3/dist-packages");
  const Turn from_python = [&] { return std::stod(run(python).out); };
  const Turn from_cpp = [&] {
    return seconds_for([&] {
             for (int turn = 0; turn < row; ++turn)
               require(hit().served() == kcache::Served::hit, "not a hit");
           }) /
           row;
  };
  compare(state, {Target::ratio_at_most, 1.5}, from_python, from_cpp);
}

// The longest time from the wish to cancel until the call has returned.
void cancelled_compile(benchmark::State& state) {
  using Clock = std::chrono::steady_clock;
  Clock::time_point wished;
  kcache::Options options;
  options.socket = shared_bed().socket();
  options.should_cancel = [&] { return Clock::now() >= wished; };
  const kcache::Client client(options);
  const auto source = kcache::Source("cancelled.cu", must(read_file(sample("cub_reduce.cu"))))
                          .arch("sm_80")
                          .toolkit_includes();
  std::chrono::duration<double, std::milli> longest{};
  for (int turn = 0; state.KeepRunning(); ++turn) {
    wished = Clock::now() + std::chrono::milliseconds(50 + turn);
    const kcache::Program program = client.compile_all({source}).at(0);
    longest = std::max<decltype(longest)>(longest, Clock::now() - wished);
    require(kcache_program_status(program.handle()) == KCACHE_CANCELLED, "not cancelled");
  }
  report(state, std::to_string(static_cast<int>(longest.count())) + " ms at most, target 100",
         longest.count() <= 100);
}

// For each call. callgrind counts inside the function, and stops while it is inside the driver.
double instructions_of(const std::string& function, const std::string& driver_function) {
  constexpr int calls = 1000;
  Launch launch = user({"repeat", std::to_string(calls)});
  launch.environment["LD_LIBRARY_PATH"] = built("../tests/gpu_driver");
  launch.environment["LD_BIND_NOW"] = "1";
  process(launch)();
  launch.command = Strings{on_path("valgrind"),
                           "--tool=callgrind",
                           "--callgrind-out-file=counts",
                           "--compress-strings=no",
                           "--toggle-collect=*" + function + "(*)",
                           "--toggle-collect=" + driver_function} +
                   launch.command;
  const auto count = [&](int turns) {
    launch.command.back() = std::to_string(turns);
    process(launch)();
    const std::string counts = shared_bed().read("counts");
    return std::stod(counts.substr(counts.find("\ntotals: ") + 9));
  };
  // Calls of the driver from outside the function are counted too. Only those of setting up do not grow with
  // the turns.
  const double each = (count(2 * calls) - count(calls)) / calls;
  require(each > 5, "callgrind counted nothing");
  return each;
}

void instructions(benchmark::State& state, bool of_launch, double target) {
  double each = 0;
  while (state.KeepRunning()) {
    if (of_launch) state.counters["packing"] = instructions_of("measured_packing", "none");
    each = of_launch ? instructions_of("measured_launch", "cuLaunchKernel") - state.counters["packing"]
                     : instructions_of("measured_memo_hit", "cuCtxGetDevice");
  }
  report(state,
         std::to_string(static_cast<int>(each)) + " instructions, target " +
             std::to_string(static_cast<int>(target)),
         each <= target);
}

// The resident pages of the library and of the two that it needs, and all that its use allocates.
void library_memory(benchmark::State& state) {
  process(user({"save", "1"}))();
  double megabytes = 0;
  while (state.KeepRunning()) megabytes = std::stod(run(user({"memory"})).out) * 1024 / 1e6;
  report(state, std::to_string(megabytes).substr(0, 4) + " MB, target 2", megabytes < 2);
}

// Seconds that a frozen daemon adds to a program's first compile, and to its third.
void frozen_daemon(benchmark::State& state) {
  TestBed bed;
  const auto times = [&] {
    std::array<double, 3> seconds{};
    std::istringstream(run(bed.launch({built("library-user"), "timed"})).out) >> seconds[0] >> seconds[1] >>
        seconds[2];
    require(seconds[2] > 0, "the program failed");
    return seconds;
  };
  const auto absent = times();
  bed.start_daemon();
  bed.daemon().signal(SIGSTOP);
  std::array<double, 3> frozen{};
  while (state.KeepRunning()) frozen = times();
  const double later = (frozen[1] + frozen[2] - absent[1] - absent[2]) / 2;
  report(state,
         "first " + std::to_string(frozen[0] - absent[0]) + " s more, later ones " + std::to_string(later) +
             " s more, target 3 and 0",
         frozen[0] - absent[0] <= 3 && later < absent[1] / 2);
}

BENCHMARK(new_process_against_nvrtc)->Apply(in_turns)->Iterations(41);
BENCHMARK_CAPTURE(new_process_against_files, one, "1")->Apply(in_turns)->Iterations(301);
BENCHMARK_CAPTURE(new_process_against_files, two_hundred, "200")->Apply(in_turns)->Iterations(101);
BENCHMARK(header_set_hit)->Apply(in_turns)->Iterations(200);
BENCHMARK_CAPTURE(instructions, launch, true, 56)->Iterations(1);
BENCHMARK_CAPTURE(instructions, memo_hit, false, 300)->Iterations(1);
BENCHMARK(python_hit)->Apply(in_turns)->Iterations(31);
BENCHMARK(cancelled_compile)->Iterations(40);
BENCHMARK(library_memory)->Iterations(1);
BENCHMARK(frozen_daemon)->Iterations(1);

}  // namespace
}  // namespace kcache::testing
