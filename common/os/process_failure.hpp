#pragma once

#include <sys/resource.h>

#include <cerrno>
#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// This is system_failure() for a call that makes a process. There, the text for EAGAIN hides that a limit has
// been reached.
inline Error process_failure(const std::string& what, int error_number) {
  if (error_number != EAGAIN) return system_failure(what, error_number);
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  const std::string value = limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur);
  return {ErrorCode::io, what + ": there are too many processes for ulimit -u, which is " + value +
                             ", or for the cgroup's pids.max"};
}

}  // namespace kcache::core
