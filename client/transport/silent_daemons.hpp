#pragma once

#include <string>

namespace kcache::core {

// These functions remember which daemons have stopped answering, so that a frozen daemon costs a process one
// wait and not one for each request. Such a daemon is skipped until it answers a ping, for which nobody
// waits. Both functions are thread-safe, and neither blocks.
void note_silence(const std::string& socket);
bool is_silent(const std::string& socket);

}  // namespace kcache::core
