#pragma once

#include <benchmark/benchmark.h>

#include <chrono>
#include <functional>

#include "tests/support/test_bed.hpp"

namespace kcache::testing {

// Each benchmark takes turns between kcache and its baseline, so that both meet the same machine, and
// reports the two medians. docs/performance.md has the method and the figures.

// Does the work once, and returns the seconds that it took.
using Turn = std::function<double()>;

struct Target {
  enum Kind { ratio_at_most, times_faster, milliseconds_more } kind;
  double value;
};

// Returns the figures that it has reported.
std::string compare(benchmark::State& state, Target target, const Turn& work, const Turn& baseline);

// For a figure that has no baseline.
void report(benchmark::State& state, const std::string& figures, bool is_met);

// Throws if what was measured was not what was meant.
void require(bool holds, const std::string& what);

template <typename Work>
double seconds_for(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// A whole process, which must succeed.
Turn process(const Launch& launch);

// Calls that are short overlap the daemon's clean-up after the call before. In a row, each kind pays for its
// own.
Turn mean_of_a_row(Turn call);

// Hits on an open connection, from the source text to the cubin, for each request in turn.
Turn hits_on(const TestBed& bed, std::vector<Request> requests);

double quantile(std::vector<double> values, double part);
double resident_megabytes(pid_t process);

// One daemon for most, so that its memory is measured after real work.
TestBed& shared_bed();

void in_turns(benchmark::internal::Benchmark* benchmark);

}  // namespace kcache::testing
