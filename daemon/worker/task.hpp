#pragma once

#include "common/tools/compiler.hpp"

namespace kcache::core {

// Reads one task from the daemon, runs it, and exits. A worker calls this once it is inside its sandbox.
[[noreturn]] void run_task(const Compiler& compiler, bool may_fork);

}  // namespace kcache::core
