#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// Holds a TOML value and the line that it stands on.
//
// Callers get this tree in place of the nodes of toml++, which is used as a header-only library and is slow
// to compile. So only toml_document.cpp includes it.
struct TomlValue {
  enum class Kind { text, number, boolean, array, table, other };

  Kind kind = Kind::other;
  // This is the key of the value in its table.
  std::string key;
  // This is the content of a string, or a number or a boolean written as text.
  std::string text;
  // These are the elements of an array, or the members of a table in the order of their lines.
  std::vector<TomlValue> items;
  unsigned line = 0;
};

// The errors of these functions name `file` and the line.
Result<TomlValue> parse_toml(std::string_view text, const std::string& file);
Error toml_error(const std::string& file, const TomlValue& value, const std::string& message);
// Returns an error that lists the `allowed` keys.
Error unknown_key(const std::string& file, const TomlValue& value, const std::vector<std::string>& allowed);

// Quotes text as a TOML string, which reads back as the same text. The text must be valid UTF-8.
std::string toml_string(std::string_view text);

}  // namespace kcache::core
