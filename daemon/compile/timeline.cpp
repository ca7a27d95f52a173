#include "daemon/compile/timeline.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace kcache::core {

void Timeline::add(std::string name, std::string detail, TimePoint start, TimePoint end) {
  constexpr size_t max_marks = 20'000;
  if (marks_.size() < max_marks || detail.empty())
    marks_.push_back({std::move(name), std::move(detail), start, end});
}

void Timeline::add_phases(const std::vector<Phase>& phases, TimePoint start, TimePoint end) {
  for (auto phase = phases.rbegin(); phase != phases.rend(); ++phase) {
    const TimePoint began = std::max(start, end - std::chrono::milliseconds(phase->milliseconds));
    add(phase->name, "", began, end);
    end = began;
  }
}

std::vector<Span> Timeline::since(TimePoint origin) const {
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

}  // namespace kcache::core
