#pragma once

#include "client/cachectl/run/summary.hpp"

namespace kcache::core {

struct MissCause {
  // This is what differs from the nearest earlier entry, as "explain" calls it, or "new", "refresh" or
  // "unknown".
  std::string what;
  std::string message;
  uint64_t count = 0;
  // These three are of the first such miss.
  std::string tool;
  std::string name = {};
  std::string key = {};
  // Other tools than `tool` have some of these misses.
  bool spans_tools = false;
};

// Asks the daemon why the run's new entries were needed. The commonest cause comes first, and the counts add
// up to the misses.
std::vector<MissCause> find_miss_causes(const Summary& summary);

}  // namespace kcache::core
