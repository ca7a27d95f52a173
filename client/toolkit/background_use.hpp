#pragma once

#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// Makes the loaded library at the path safe to call on this thread, if that is a background thread.
//
// NVRTC replaces the process's handlers of SIGINT and SIGTERM while it compiles. If its handler runs on
// another thread than the compile's, it never returns. So the library leaves the handlers alone whenever it
// runs on a background thread. On other threads it behaves as before.
//
// NVRTC registers exit handlers when it is loaded and while it compiles. They destroy what a compile needs.
// So exit() waits for the background threads' calls before it runs any of them. This function fails if the
// process is exiting, and the library must then not be called.
Result<> prepare_for_background_use(const std::string& library);

// A background thread calls this before it opens the library. exit() then also waits for the loading, whose
// constructors would crash if the handlers that they have registered so far ran meanwhile.
void load_for_background_use(const std::string& library);

// Loads a library for good, and calls `before_constructors` when it has been linked but none of its code has
// run. The function must not throw or load a library. If the library cannot be loaded in this way, as without
// /proc, nothing happens. The caller's own dlopen() is what reports an error.
void load_with_hook(const std::string& library, void (*before_constructors)());

}  // namespace kcache::core
