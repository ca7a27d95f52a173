#pragma once

#include <cstdint>
#include <string>

#include "common/units.hpp"

namespace kcache::core {

// What a compile that has just started is expected to grow to: about that of a kernel over CUB.
inline constexpr uint64_t usual_compile_bytes = 256 * mebibyte;

struct Capacity {
  uint64_t cores = 1;
  uint64_t memory = 0;
};

// The machine's, lowered by this process's affinity and cgroups.
Capacity own_capacity();

// `membership` is the text of /proc/self/cgroup, and `root` is where cgroups are mounted. Both versions are
// read.
Capacity within_cgroups(Capacity machine, const std::string& membership, const std::string& root);

}  // namespace kcache::core
