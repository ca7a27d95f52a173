#pragma once

#include <string>
#include <vector>

#include "daemon/worker/remote_files.hpp"

// The worker executable defines some functions of the C library, so NVRTC calls these hooks instead. They
// keep the compiler working inside the sandbox, but they do not enforce it: the seccomp filter stops any call
// that bypasses them.
namespace kcache::core {

// Records the number of processors for sysconf(). Call it while /sys can still be read.
void count_processors();

// From now on dlopen() returns only these libraries, which are already loaded. In particular it does not
// return the driver, with which NVRTC would keep a cache of its own.
void restrict_libraries(const std::vector<std::string>& libraries);

// Returns whether the compile has started a thread, which a fork would leave behind.
bool has_started_thread();

// From now on all files come from `files` or from the task, and so does the time. A failed allocation ends
// the worker, as the compiler would report it like a syntax error.
void serve_compiler_from(RemoteFiles& files, WorkerTask& task);

}  // namespace kcache::core
