#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// Runs the program at the path `command[0]`, and returns its standard output. Its standard error is dropped.
// It is an error if the program fails, or if the caller's own handling of SIGCHLD takes its status away.
Result<std::string> output_of(const std::vector<std::string>& command);

}  // namespace kcache::core
