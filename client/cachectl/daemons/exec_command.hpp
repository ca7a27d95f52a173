#pragma once

#include <string>
#include <vector>

namespace kcache::core {

// Replaces this process with the command. It returns only if that fails, with the status that a shell would
// give.
int exec_command(const std::vector<std::string>& command);

}  // namespace kcache::core
