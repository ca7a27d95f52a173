#pragma once

#include <string>
#include <vector>

namespace kcache::core {

// Returns demangled() of each symbol, in bounded time and memory, so the symbols may be another user's. A
// short symbol can make the demangler run for hours and write gigabytes. That symbol and those after it stay
// as they are. No other thread may be running.
std::vector<std::string> demangled_within_bounds(std::vector<std::string> symbols);

}  // namespace kcache::core
