#include "common/text.hpp"

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "common/digest.hpp"

namespace kcache::core {
namespace {

// The length of the well-formed, harmless character that `text` starts with, or zero.
size_t harmless_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2 + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  uint32_t point = lead & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    point = point << 6 | (next & 0x3f);
  }
  constexpr uint32_t least[] = {0xa0, 0x800, 0x10000};
  const bool malformed =
      point < least[length - 2] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff);
  const bool moves_text = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return malformed || moves_text ? 0 : length;
}

}  // namespace

bool contains(std::string_view text, std::string_view part) {
  return !text.empty() && memmem(text.data(), text.size(), part.data(), part.size()) != nullptr;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

bool all_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string printable(std::string_view text, std::string_view keep) {
  std::string safe;
  while (!text.empty()) {
    size_t length = keep.find(text[0]) != std::string_view::npos ? 1 : harmless_length(text);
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
  constexpr size_t most = 1024;
  return '"' + std::string(text.substr(0, most)) + (text.size() > most ? "...\"" : "\"");
}

std::string environment_value(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace kcache::core
