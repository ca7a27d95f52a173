#pragma once

#include <unistd.h>

#include <map>
#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

struct SpawnOptions {
  // This maps the child's numbers to descriptors of this process. Any of 0, 1 and 2 that is not here is
  // /dev/null.
  std::map<int, int> descriptors;
  const char* const* environment = environ;
  // Such a child has a process group of its own, which Ctrl-C does not reach, and ignores no signal.
  bool is_apart = false;
};

// Starts a program with no signal blocked, and looks for it in $PATH if its name has no slash. The caller
// must reap it.
Result<pid_t> spawn(const std::vector<std::string>& command, const SpawnOptions& options);

// This is system_failure() for a call that makes a process. There, the text for EAGAIN hides that a limit has
// been reached.
Error process_failure(const std::string& what, int error_number);

}  // namespace kcache::core
