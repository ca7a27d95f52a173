#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "common/result.hpp"
#include "daemon/cache/counters.hpp"

namespace kcache::core {

struct Readings {
  Counters counters;
  std::map<uid_t, Counters> by_user;
  uint64_t running = 0;
  uint64_t queued = 0;
  uint64_t waiting = 0;
  uint64_t max_size = 0;
  // Nothing without a cluster.
  std::optional<bool> cluster_is_up;
};

// Serves Prometheus metrics over HTTP, on threads of its own, until the result is destroyed. Labels
// are numbers only, so nothing that a user has named shows.
Result<std::shared_ptr<void>> serve_metrics(const std::string& address,
                                            std::function<std::optional<Readings>()> read);

}  // namespace kcache::core
