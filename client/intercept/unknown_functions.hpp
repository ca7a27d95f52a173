#pragma once

#include <optional>
#include <string>

// A function that kcache does not know may be given any handle, and would then miss the work that the cache
// has saved. Where kcache sees each call of it, the real library first catches up on that handle. These
// functions are for where it does not. Any thread may call them.
namespace kcache::core {

// Notes that the program has called a private function, which may hand out further ones.
void note_private_function(std::string_view symbol);

// Returns a function of this tool that the program can call without kcache's seeing it, or one that hands
// such functions out. `prefix` is the start of the tool's names, such as "nvrtc".
std::optional<std::string> unseen_function_of(std::string_view prefix);

}  // namespace kcache::core
