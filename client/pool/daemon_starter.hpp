#pragma once

#include "common/base/result.hpp"

namespace kcache::core {

// Starts the personal daemon by running "cachectl start". It uses the cachectl that was installed with this
// library, or else the one on $PATH. It spawns a command because a large process with many threads should not
// fork. `socket` is where that daemon will listen.
Result<> start_daemon_by_command(const std::string& socket);

}  // namespace kcache::core
