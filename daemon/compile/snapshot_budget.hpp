#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <span>

namespace kcache::core {

struct OwnedBytes {
  uid_t owner = 0;
  uint64_t bytes = 0;
};

// Takes snapshots, or the texts from which they are planned, in order of use, with the latest first. If they
// are too many or too large together, it returns which one goes next: the least recently used of the user who
// has the most.
std::optional<size_t> next_to_evict(std::span<const OwnedBytes> snapshots, uint64_t max_bytes,
                                    size_t max_count);

}  // namespace kcache::core
