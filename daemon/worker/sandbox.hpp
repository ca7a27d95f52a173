#pragma once

#include <cstdint>

#include "common/base/result.hpp"

namespace kcache::core {

// Confines this process permanently to computing and to talking on its socket. No allowed system call takes a
// path, makes a descriptor or reaches another process. Any other call declines the request, because a call
// that merely failed could make the compiler treat a file as absent.
//
// With `may_fork`, which is for a worker that will become a snapshot, it may also fork, wait for its
// children, and receive their sockets from the daemon. Each child calls this again, and so gives that up.
Result<> enter_sandbox(bool may_fork);

// `memory_limit` bounds the whole address space of this process, and of each that it forks, in bytes.
Result<> set_limits(uint64_t memory_limit);

}  // namespace kcache::core
