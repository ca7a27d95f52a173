#pragma once

#include <string>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// Returns only if it fails, with the status that a shell would give.
int become(const std::vector<std::string>& command);

// Runs the command as a child, which gets each of this process's signals once. Returns its wait status.
Result<int> supervise(const std::vector<std::string>& command);

// Ends as the command did, for whoever waits for this process, or returns the status to exit with.
int end_like(int status);

}  // namespace kcache::core
