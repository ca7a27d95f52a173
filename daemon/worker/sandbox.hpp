#pragma once

#include <cstdint>

#include "common/base/result.hpp"

namespace kcache::core {

// Confines this process permanently to computing and to talking on its socket. No allowed system call takes a
// path, makes a descriptor or reaches another process. Any other call declines the request, because a call
// that merely failed could make the compiler treat a file as absent.
//
// `memory_limit` bounds the process's whole address space, in bytes.
Result<> enter_sandbox(uint64_t memory_limit);

}  // namespace kcache::core
