#pragma once

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "common/base/clock.hpp"
#include "common/request/items.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// Records the spans of work on a request that is traced.
class Timeline {
 public:
  // Once the timeline is full, it leaves out spans that have a detail, such as a long compile's many fetches.
  void add(std::string name, std::string detail, TimePoint start, TimePoint end) {
    constexpr size_t max_marks = 20'000;
    if (marks_.size() < max_marks || detail.empty())
      marks_.push_back({std::move(name), std::move(detail), start, end});
  }

  // Phases have only lengths. The last phase is taken to end at `end`.
  void add_phases(const std::vector<Phase>& phases, TimePoint start, TimePoint end) {
    for (auto phase = phases.rbegin(); phase != phases.rend(); ++phase) {
      const TimePoint began = std::max(start, end - std::chrono::milliseconds(phase->milliseconds));
      add(phase->name, "", began, end);
      end = began;
    }
  }

  void add_all(const Timeline& other) {
    marks_.insert(marks_.end(), other.marks_.begin(), other.marks_.end());
  }

  // Returns the spans with times relative to `origin`. Earlier times count as zero.
  std::vector<Span> since(TimePoint origin) const {
    const auto microseconds = [&](TimePoint time) {
      return static_cast<uint64_t>(
          std::chrono::floor<std::chrono::microseconds>(std::max(time, origin) - origin).count());
    };
    std::vector<Span> spans;
    for (const Mark& mark : marks_)
      spans.push_back({mark.name, mark.detail, microseconds(mark.start),
                       microseconds(mark.end) - microseconds(mark.start)});
    return spans;
  }

 private:
  struct Mark {
    std::string name;
    std::string detail;
    TimePoint start;
    TimePoint end;
  };
  std::vector<Mark> marks_;
};

}  // namespace kcache::core
