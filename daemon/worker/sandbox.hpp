#pragma once

#include <cstdint>
#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// Confines a warm parent permanently, before it loads a library that any user may have supplied. It can then
// fork workers and talk on its socket, and read nothing but `folder` and the system's libraries. It
// cannot write a file, make a socket, run a program, signal a process or leave its process group.
// Without Landlock, reading stays open if the toolkit `is_trusted`, and otherwise this fails.
Result<> confine_parent(const std::string& folder, bool is_trusted);

// Returns the names of the system calls that the confined parent has been refused, with commas between them.
std::string calls_denied_to_parent();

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
