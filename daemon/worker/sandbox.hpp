#pragma once

#include <cstdint>

#include "common/result.hpp"

namespace kcache::core {

// Confines this process, for good, to computing and to talking on its socket. No allowed system
// call takes a path, makes a descriptor or reaches another process. Any other call declines the
// request: had it merely failed, the compiler could take a file for absent.
//
// `memory_limit` is that of its whole address space.
Result<> enter_sandbox(uint64_t memory_limit);

}  // namespace kcache::core
