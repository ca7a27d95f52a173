#pragma once

#include <string>

namespace kcache::core {

// Returns all that an option such as -march=native can learn of this machine: the model of its processor,
// the instructions that it may use, and the sizes of its caches.
std::string describe_processor();

}  // namespace kcache::core
