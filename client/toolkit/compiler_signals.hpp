#pragma once

#include <string>

namespace kcache::core {

// NVRTC replaces the process's handlers of SIGINT and SIGTERM while it compiles. If its handler runs on
// another thread than the compile's, it never returns. After this call, the loaded library at the path leaves
// the handlers alone whenever it runs on a background thread. On other threads it behaves as before.
void keep_signal_handlers_from(const std::string& library);

}  // namespace kcache::core
