#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "common/items.hpp"

namespace kcache::core {

// The stretches of work on a request that is traced.
class Timeline {
 public:
  using Clock = std::chrono::steady_clock;

  // Those of a long compile's many fetches that would not fit are left out.
  void add(std::string name, std::string detail, Clock::time_point start,
           Clock::time_point end = Clock::now());
  // From the table of NVRTC's --time, which has only lengths. The last phase is taken to end at `end`.
  void add_phases(const std::string& table, Clock::time_point start, Clock::time_point end);
  void add_all(const Timeline& other) {
    marks_.insert(marks_.end(), other.marks_.begin(), other.marks_.end());
  }

  std::vector<Span> since(Clock::time_point origin) const;

 private:
  struct Mark {
    std::string name;
    std::string detail;
    Clock::time_point start;
    Clock::time_point end;
  };
  std::vector<Mark> marks_;
};

}  // namespace kcache::core
