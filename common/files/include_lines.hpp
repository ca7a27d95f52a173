#pragma once

#include <string_view>
#include <vector>

namespace kcache::core {

struct IncludeLine {
  std::string_view name;
  bool quoted = false;
};

// Returns the first `max_lines` lines that look like #include <name> or #include "name". It knows nothing of
// comments, conditions or macros, so it is good for guessing only.
std::vector<IncludeLine> include_lines(std::string_view text, size_t max_lines);

}  // namespace kcache::core
