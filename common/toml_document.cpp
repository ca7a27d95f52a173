#include "common/toml_document.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <numeric>
#include <sstream>
#include <utility>

#include "common/digest.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

TomlValue convert(const toml::node& node) {
  using Kind = TomlValue::Kind;
  TomlValue value;
  value.line = node.source().begin.line;
  if (const auto* table = node.as_table()) {
    value.kind = Kind::table;
    for (const auto& [key, item] : *table) value.items.emplace_back(convert(item)).key = key.str();
    std::stable_sort(value.items.begin(), value.items.end(),
                     [](const auto& one, const auto& other) { return one.line < other.line; });
  } else if (const auto* array = node.as_array()) {
    value.kind = Kind::array;
    for (const toml::node& item : *array) value.items.push_back(convert(item));
  } else if (const auto* text = node.as_string()) {
    value.kind = Kind::text;
    value.text = text->get();
  } else if (const auto* boolean = node.as_boolean()) {
    value.kind = Kind::boolean;
    value.text = boolean->get() ? "true" : "false";
  } else if (node.is_number()) {
    std::ostringstream digits;
    node.is_integer() ? digits << node.as_integer()->get()
                      : digits << std::to_string(node.as_floating_point()->get());
    value.kind = Kind::number;
    value.text = digits.str();
    while (!node.is_integer() && value.text.ends_with('0') && !value.text.ends_with(".0"))
      value.text.pop_back();
  }
  return value;
}

size_t edit_distance(std::string_view one, std::string_view other) {
  std::vector<size_t> row(other.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : one) {
    size_t diagonal = row[0]++;
    for (size_t at = 1; at < row.size(); ++at) {
      const size_t changed = std::exchange(diagonal, row[at]) + (letter == other[at - 1] ? 0 : 1);
      row[at] = std::min({changed, row[at] + 1, row[at - 1] + 1});
    }
  }
  return row.back();
}

// Editors and word processors leave these, and toml++ would name only the character.
std::string hint_for(std::string_view text, const toml::source_position& where) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    return ". The file is in UTF-16: save it as UTF-8";
  for (unsigned line = 1; line < where.line; ++line) text.remove_prefix(text.find('\n') + 1);

  const std::string_view line = text.substr(0, text.find('\n'));
  return contains(line, "=") && !contains(line, "\"")
             ? ". A text, a size or a duration goes in straight double quotes"
             : "";
}

}  // namespace

Result<TomlValue> parse_toml(std::string_view text, const std::string& file) {
  try {
    return convert(toml::parse(text));
  } catch (const toml::parse_error& error) {
    const toml::source_position where = error.source().begin;
    return Error{ErrorCode::invalid_argument, file + ":" + std::to_string(where.line) + ": " +
                                                  std::string(error.description()) + hint_for(text, where)};
  }
}

Error toml_error(const std::string& file, const TomlValue& value, const std::string& message) {
  return {ErrorCode::invalid_argument, file + ":" + std::to_string(value.line) + ": " + message};
}

Error unknown_key(const std::string& file, const TomlValue& value, const std::vector<std::string>& allowed) {
  const auto distance = [&](const std::string& key) {
    return edit_distance(std::string_view(value.key).substr(0, 64), key);
  };
  const std::string& nearest =
      *std::min_element(allowed.begin(), allowed.end(),
                        [&](const auto& one, const auto& other) { return distance(one) < distance(other); });
  std::string message = "unknown key " + in_quotes(value.key) +
                        (distance(nearest) <= 3 ? ". Did you mean " + nearest + "?" : ".") + " The keys are";
  for (const std::string& key : allowed) message += (&key == allowed.data() ? " " : ", ") + key;
  return toml_error(file, value, message);
}

std::string toml_string(std::string_view text) {
  const bool is_long = contains(text, "\n");
  std::string quoted = is_long ? "\"\"\"\n" : "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    const bool is_control =
        (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t') || letter == '\x7f';
    quoted += is_control ? "\\u00" + to_hex({&letter, 1}) : std::string(1, letter);
  }
  return quoted + (is_long ? "\"\"\"" : "\"");
}

}  // namespace kcache::core
