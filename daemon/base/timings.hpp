#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/clock.hpp"

namespace kcache::core {

// Counts durations by size, as Prometheus's histograms do.
class Histogram {
 public:
  // `bounds` are the buckets' upper ends in seconds, in rising order. One more bucket has no end.
  explicit Histogram(std::vector<double> bounds) : bounds_(std::move(bounds)), counts_(bounds_.size() + 1) {}

  void add(Duration duration) {
    const double seconds = std::chrono::duration<double>(duration).count();
    ++counts_[static_cast<size_t>(std::ranges::lower_bound(bounds_, seconds) - bounds_.begin())];
    sum_ += seconds;
  }

  const std::vector<double>& bounds() const { return bounds_; }
  const std::vector<uint64_t>& counts() const { return counts_; }
  double sum() const { return sum_; }

 private:
  std::vector<double> bounds_;
  std::vector<uint64_t> counts_;
  double sum_ = 0;
};

// Holds how long things have taken since the daemon started.
struct Timings {
  // This runs from a request's arrival until its answer is ready to be sent.
  Histogram hit_latency{
      {50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1}};
  Histogram queue_wait{{1e-3, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600}};
  Histogram compile = queue_wait;
};

}  // namespace kcache::core
