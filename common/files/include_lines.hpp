#pragma once

#include <string_view>
#include <vector>

namespace kcache::core {

// The daemon's event loop bases its guesses on only this much of the start of a text, so that hits need not
// wait.
inline constexpr size_t max_guessed_text_bytes = size_t{4} << 20;

struct IncludeLine {
  std::string_view name;
  bool quoted = false;
};

// Returns the first `max_lines` lines that look like #include <name> or #include "name". It knows nothing of
// comments, conditions or macros, so it is good for guessing only.
std::vector<IncludeLine> include_lines(std::string_view text, size_t max_lines);

// Returns whether the text can compute with the program's file name, and leave no trace of it in the code.
bool reads_file_name(std::string_view text);

}  // namespace kcache::core
