#pragma once

#include <sys/types.h>

#include <functional>

#include "common/os/descriptor.hpp"

// A seccomp filter stops each system call of the compiler's processes that names a path, until this process
// has seen it. The calls are never changed. Unlike hooks in the C library, this also sees the dynamic linker,
// and unlike ptrace, it leaves signals and debuggers alone.
//
// libseccomp is not used, as it would be loaded into every program that uses libkcache.so.
namespace kcache::core {

struct SeenCall {
  // A call is `unclear` if its path cannot be known, or if it lets a process learn things in another way.
  enum class Kind { reads, asks_status, lists, starts, writes, unclear };

  pid_t thread = 0;
  Kind kind = Kind::unclear;
  // For an unclear call, this says what it did.
  std::string path;
};

// Says why not, if this kernel cannot watch calls.
Result<> check_calls_can_be_watched();

// Puts the filter on the calling thread and on all that it starts. Returns the descriptor for take_call(),
// which reports POLLHUP once all of them have gone.
Descriptor watch_own_calls();

// Passes the next stopped call to `seen`, once for each of its paths, and then lets it go on.
void take_call(int watcher, const std::function<void(const SeenCall&)>& seen);

}  // namespace kcache::core
