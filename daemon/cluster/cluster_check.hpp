#pragma once

#include "daemon/cluster/sealed_store.hpp"

namespace kcache::core {

struct ClusterCheck {
  // This is "reading", "writing", "reservations" or "removing".
  std::string action;
  // This is empty if it works.
  std::string trouble;
  // The back end allows the action, but cannot do it.
  bool is_unsupported = false;
};

// Tries all that the daemon asks of its back end, under names of its own. It blocks, and any thread may call
// it.
std::vector<ClusterCheck> check_cluster(SealedStore& store, bool is_read_only);

}  // namespace kcache::core
