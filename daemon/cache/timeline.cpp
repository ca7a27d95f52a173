#include "daemon/cache/timeline.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "common/text.hpp"

namespace kcache::core {

void Timeline::add(std::string name, std::string detail, Clock::time_point start, Clock::time_point end) {
  if (marks_.size() < 20'000 || detail.empty())
    marks_.push_back({std::move(name), std::move(detail), start, end});
}

// Each line is "file, phase, number, ms", and the file's name may have commas.
void Timeline::add_phases(const std::string& table, Clock::time_point start, Clock::time_point end) {
  std::vector<std::pair<std::string, std::chrono::milliseconds>> phases;
  std::istringstream lines(table);
  for (std::string line; std::getline(lines, line) && phases.size() < 16;) {
    if (!line.ends_with(", ms")) continue;
    line.resize(line.rfind(','));
    const size_t comma = std::min(line.rfind(','), line.size());
    const std::chrono::milliseconds length(
        std::clamp(std::atol(line.c_str() + std::min(comma + 1, line.size())), 0L, 1L << 30));
    line.resize(comma);
    phases.emplace_back(trimmed(line.substr(line.rfind(',') + 1)), length);
  }
  for (auto phase = phases.rbegin(); phase != phases.rend(); ++phase) {
    const auto began = std::max(start, end - phase->second);
    add(phase->first, "", began, std::exchange(end, began));
  }
}

std::vector<Span> Timeline::since(Clock::time_point origin) const {
  const auto microseconds = [&](Clock::time_point time) {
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
