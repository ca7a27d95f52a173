#pragma once

#include <string>
#include <vector>

#include "daemon/worker/remote_files.hpp"
#include "daemon/worker/scratch_files.hpp"
#include "daemon/worker/time_watch.hpp"

// The worker executable defines some functions of the C library, and so NVRTC calls those. They
// keep the compiler working inside the sandbox. They are not the sandbox: a call that gets past
// them meets the seccomp filter.
namespace kcache::core {

// Call while /sys can still be read.
void count_processors();

// From now on dlopen() gives these libraries, which are loaded already, and no other. In particular
// not the driver: with it, NVRTC would keep a cache of its own.
void restrict_libraries(const std::vector<std::string>& libraries);

// From now on all files come from the first two and the time from the third, and a failed allocation ends the
// worker. NVRTC would report it like a syntax error.
void serve_compiler_from(RemoteFiles& files, ScratchFiles& scratch, TimeWatch& time);

}  // namespace kcache::core
