#pragma once

#include <string>

namespace kcache::core {

// These functions remember which daemons have stopped answering, so that a frozen daemon costs a job one
// wait, and not one for each request or process. All are thread-safe.
//
// A process skips such a daemon until it answers a ping, for which nobody waits. Neither function blocks.
void note_silence(const std::string& socket);
bool is_silent(const std::string& socket);

// Returns whether another process of this user has noted the daemon's silence, and it still lasts. It is for
// a caller that is about to connect. Now and then it waits briefly to find out.
bool is_silent_to_others(const std::string& socket);

}  // namespace kcache::core
