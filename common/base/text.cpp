#include "common/base/text.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "common/base/digest.hpp"

namespace kcache::core {
namespace {

// Returns how many bytes the UTF-8 sequence has that starts with this byte, or zero if none starts so.
size_t sequence_length(unsigned char lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xc2) return 0;
  if (lead < 0xe0) return 2;
  if (lead < 0xf0) return 3;
  if (lead <= 0xf4) return 4;
  return 0;
}

// Returns the length of the first character of `text`, or zero if it is malformed or unsafe to print.
size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = sequence_length(lead);
  if (length == 0 || text.size() < length) return 0;
  if (length == 1) {
    const bool is_control = lead < ' ' || lead == '\x7f';
    return is_control ? 0 : 1;
  }

  // The lead byte gives the top bits of the code point. Each further byte is 10xxxxxx, and gives six more.
  uint32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    point = point << 6 | (next & 0x3f);
  }
  // These are the lowest code points that are accepted in two, three and four bytes. Lower ones are overlong
  // encodings, or the control characters U+0080 to U+009F.
  constexpr uint32_t lowest[] = {0xa0, 0x800, 0x10000};
  constexpr uint32_t highest = 0x10ffff;
  const bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
  if (point < lowest[length - 2] || point > highest || is_surrogate) return 0;

  // These are the line and paragraph separators, and the characters that change the direction of text.
  const bool changes_layout = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return changes_layout ? 0 : length;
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
