#pragma once

#include <chrono>

namespace kcache::core {

using TimePoint = std::chrono::steady_clock::time_point;
using Duration = std::chrono::steady_clock::duration;

// Tells the time to code that has time-outs, so that a test can advance it without sleeping. Its owner must
// keep it alive for as long as anything uses it. Any thread may call it.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual TimePoint now() const = 0;
};

// Reads the system's monotonic clock.
class SteadyClock final : public Clock {
 public:
  TimePoint now() const override { return std::chrono::steady_clock::now(); }
};

}  // namespace kcache::core
