#pragma once

#include <string>
#include <string_view>

namespace kcache::core {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

// None of these depends on the locale.

// Returns where the part first occurs in the text, or npos. Unlike find(), it stays fast if the part's first
// letter is common in the text.
size_t position_of(std::string_view text, std::string_view part);
bool contains(std::string_view text, std::string_view part);
std::string_view trimmed(std::string_view text);
// Returns the whole text if it has fewer bytes than that.
std::string_view last_bytes(std::string_view text, size_t count);
std::string_view without_byte_order_mark(std::string_view text);
std::string lower_case(std::string_view text);
bool is_letter_or_digit(char letter);
bool all_digits(std::string_view text);
bool has_nul(std::string_view text);
// Returns the part of a path after its last slash.
std::string file_name(std::string_view path);

// Makes text safe for a terminal or a log line: control characters, text-direction overrides and bytes that
// are not UTF-8 become \xNN. The characters in `keep` stay as they are.
std::string printable(std::string_view text, std::string_view keep = {});

// Puts a user's text in double quotes for a message, and cuts it short if it is very long.
std::string in_quotes(std::string_view text);

// Returns the variable's value, or an empty string if it is unset. A set-user-ID program sees no variables,
// because its caller could otherwise name a daemon, and so choose the code that the program loads.
std::string environment_value(const char* name);

}  // namespace kcache::core
