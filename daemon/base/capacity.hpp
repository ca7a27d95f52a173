#pragma once

#include <cstdint>
#include <string>

#include "common/base/units.hpp"

namespace kcache::core {

// A compile that has just started is expected to grow to this size, which is about that of a kernel that uses
// CUB.
inline constexpr uint64_t default_compile_bytes = 256 * mebibyte;

struct Capacity {
  uint64_t cores = 1;
  uint64_t memory = 0;
  // Threads count as processes.
  uint64_t processes = UINT64_MAX;
};

// Returns the machine's capacity, lowered by this process's affinity and cgroups.
Capacity own_capacity();

// Lowers `machine` to the limits of a process's cgroups, of version 1 or 2. `membership` is the text of
// /proc/self/cgroup, and `root` is where cgroups are mounted.
Capacity within_cgroups(Capacity machine, const std::string& membership, const std::string& root);

}  // namespace kcache::core
