#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// A shell exits with these when it cannot run a command.
inline constexpr int exit_command_not_executable = 126;
inline constexpr int exit_command_not_found = 127;

// Replaces this process with the command. It returns only if that fails, with the status that a shell would
// give.
int exec_command(const std::vector<std::string>& command);

// Runs the command as a child and returns its wait status. Each signal that is sent to this process reaches
// the child exactly once.
Result<int> supervise(const std::vector<std::string>& command);

// Makes this process end as the command did, given its wait status. If a signal killed the command, this
// raises the same signal. Otherwise it returns the status to exit with.
int end_like(int status);

}  // namespace kcache::core
