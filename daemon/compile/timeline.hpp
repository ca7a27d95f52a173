#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "common/base/clock.hpp"
#include "common/request/items.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// Records the spans of work on a request that is traced.
class Timeline {
 public:
  // Once the timeline is full, it leaves out spans that have a detail, such as a long compile's many fetches.
  void add(std::string name, std::string detail, TimePoint start, TimePoint end);
  // Phases have only lengths. The last phase is taken to end at `end`.
  void add_phases(const std::vector<Phase>& phases, TimePoint start, TimePoint end);
  void add_all(const Timeline& other) {
    marks_.insert(marks_.end(), other.marks_.begin(), other.marks_.end());
  }

  // Returns the spans with times relative to `origin`. Earlier times count as zero.
  std::vector<Span> since(TimePoint origin) const;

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
