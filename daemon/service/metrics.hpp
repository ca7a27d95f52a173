#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "common/base/result.hpp"
#include "daemon/base/counters.hpp"
#include "daemon/base/timings.hpp"

namespace kcache::core {

struct Readings {
  Counters counters;
  std::map<uid_t, Counters> by_user;
  uint64_t running = 0;
  uint64_t queued = 0;
  uint64_t waiting = 0;
  uint64_t max_size = 0;
  // This has no value if there is no cluster.
  std::optional<bool> cluster_is_up;
  uint64_t workers = 0;
  bool can_store = true;
  Timings timings;
};

// Serves Prometheus metrics over HTTP, on threads of its own, until the result is destroyed. It calls `read`
// on those threads. Labels hold only numbers, so no name that a user has chosen is exposed.
Result<std::shared_ptr<void>> serve_metrics(const std::string& address,
                                            std::function<std::optional<Readings>()> read);

}  // namespace kcache::core
