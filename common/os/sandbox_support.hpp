#pragma once

#include <string>

namespace kcache::core {

// Returns whether the kernel has Landlock. Without it, a toolkit's process could read all that the daemon
// can.
bool can_confine_reading();

// Returns a name such as "openat", or the number if libseccomp does not know it.
std::string system_call_name(int number);

}  // namespace kcache::core
