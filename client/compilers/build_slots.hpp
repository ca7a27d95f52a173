#pragma once

#include <cstdint>

namespace kcache::core {

// Returns how many commands the Ninja or Make that has started this process runs at once, or zero if there is
// neither. Hits end too soon for their overlap to show that.
uint32_t build_slots();

}  // namespace kcache::core
