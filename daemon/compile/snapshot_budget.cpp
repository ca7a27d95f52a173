#include "daemon/compile/snapshot_budget.hpp"

#include <map>

namespace kcache::core {

std::optional<size_t> next_to_evict(std::span<const OwnedBytes> snapshots, uint64_t max_bytes,
                                    size_t max_count) {
  uint64_t total = 0;
  std::map<uid_t, uint64_t> by_owner;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    // One that could never fit must not push out others first.
    if (snapshots[index].bytes > max_bytes) return index;
    total += snapshots[index].bytes;
    by_owner[snapshots[index].owner] += snapshots[index].bytes;
  }
  if (total <= max_bytes && snapshots.size() <= max_count) return std::nullopt;
  size_t chosen = 0;
  for (size_t index = 0; index < snapshots.size(); ++index) {
    if (by_owner[snapshots[index].owner] >= by_owner[snapshots[chosen].owner]) chosen = index;
  }
  return chosen;
}

}  // namespace kcache::core
