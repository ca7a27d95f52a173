#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kcache::core {

// Describes the command of "cachectl run". Its times are those of trace_clock_us().
struct TracedJob {
  std::string program;
  uint64_t start_us = 0;
  uint64_t end_us = 0;
};

// Returns the file of "cachectl run --trace", in the JSON format of Chrome's traces, which Perfetto opens.
// `events` is the content of the run's file of events.
std::string timeline_text(const TracedJob& job, std::string_view events);

}  // namespace kcache::core
