#pragma once

#include <string>

namespace kcache::core {

// A frozen daemon costs a process one wait, not one for each request. It is passed over from then
// on, until it answers a call that nobody waits for. Thread-safe, and neither blocks.
void note_silence(const std::string& socket);
bool is_silent(const std::string& socket);

}  // namespace kcache::core
