#pragma once

#include "common/result.hpp"

namespace kcache::core {

// Starts the personal daemon by running "cachectl start": the one that was installed with this
// library, or else the one on $PATH. A large process with many threads had better not fork.
Result<> start_daemon_by_command();

}  // namespace kcache::core
