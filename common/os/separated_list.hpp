#pragma once

#include <string>
#include <string_view>
#include <vector>

// These split a list as a variable or an option holds it, at any of the separators.
namespace kcache::core {

// Keeps empty entries, which mean the working folder in $PATH.
inline std::vector<std::string> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string> entries;
  for (;;) {
    const size_t end = text.find_first_of(separators);
    entries.emplace_back(text.substr(0, end));
    if (end == std::string_view::npos) return entries;
    text.remove_prefix(end + 1);
  }
}

// Leaves out empty entries.
inline std::vector<std::string> pieces_of(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces = split_at(text, separators);
  std::erase(pieces, "");
  return pieces;
}

}  // namespace kcache::core
