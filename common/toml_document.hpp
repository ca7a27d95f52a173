#pragma once

#include <string>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// A TOML value with the line that it stands on. This is the one seam to toml++.
struct TomlValue {
  enum class Kind { text, number, boolean, array, table, other };

  Kind kind = Kind::other;
  // In its table.
  std::string key;
  // Also of a number or a boolean.
  std::string text;
  // Of an array, or of a table in the order of their lines.
  std::vector<TomlValue> items;
  unsigned line = 0;
};

// Errors name `file` and the line.
Result<TomlValue> parse_toml(std::string_view text, const std::string& file);
Error toml_error(const std::string& file, const TomlValue& value, const std::string& message);
// It suggests the nearest of `allowed`, and lists them all.
Error unknown_key(const std::string& file, const TomlValue& value, const std::vector<std::string>& allowed);

// Valid UTF-8 as a TOML string.
std::string toml_string(std::string_view text);

}  // namespace kcache::core
