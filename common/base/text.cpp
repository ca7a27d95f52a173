#include "common/base/text.hpp"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "common/base/digest.hpp"

namespace kcache::core {
namespace {

// Returns the length of the first character of `text`, or zero if it is malformed or unsafe to print.
size_t printable_length(std::string_view text) {
  constexpr size_t longest_character = 4;
  const std::string_view start = text.substr(0, longest_character);
  if (utf8::find_invalid(start.begin(), start.end()) == start.begin()) return 0;
  std::string_view::iterator end = start.begin();
  const uint32_t point = utf8::unchecked::next(end);

  const bool is_control = point < ' ' || (point >= 0x7f && point < 0xa0);
  // These are the line and paragraph separators, and the characters that change the direction of text.
  const bool changes_layout = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return is_control || changes_layout ? 0 : static_cast<size_t>(end - start.begin());
}

}  // namespace

size_t position_of(std::string_view text, std::string_view part) {
  const void* found = text.empty() ? nullptr : memmem(text.data(), text.size(), part.data(), part.size());
  if (found == nullptr) return std::string_view::npos;
  return static_cast<size_t>(static_cast<const char*>(found) - text.data());
}

bool contains(std::string_view text, std::string_view part) {
  return position_of(text, part) != std::string_view::npos;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string_view last_bytes(std::string_view text, size_t count) {
  return text.substr(text.size() - std::min(text.size(), count));
}

std::string_view without_byte_order_mark(std::string_view text) {
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

bool is_letter_or_digit(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9');
}

bool all_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

bool has_nul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

std::string file_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::string printable(std::string_view text, std::string_view keep) {
  std::string safe;
  while (!text.empty()) {
    const bool is_kept = keep.find(text[0]) != std::string_view::npos;
    size_t length = is_kept ? 1 : printable_length(text);
    if (length > 0) {
      safe += text.substr(0, length);
    } else {
      length = 1;
      safe += "\\x" + to_hex(text.substr(0, 1));
    }
    text.remove_prefix(length);
  }
  return safe;
}

std::string in_quotes(std::string_view text) {
  constexpr size_t max_length = 1024;
  const char* ending = text.size() > max_length ? "...\"" : "\"";
  return '"' + std::string(text.substr(0, max_length)) + ending;
}

std::string environment_value(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace kcache::core
