#pragma once

#include <string>
#include <string_view>

namespace kcache::core {

// None of these depends on the locale.

bool contains(std::string_view text, std::string_view part);
std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
bool all_digits(std::string_view text);

// Safe for a terminal or a log line: control characters, text-direction overrides and bytes that are
// not UTF-8 become \xNN. The characters in `keep` stay as they are.
std::string printable(std::string_view text, std::string_view keep = {});

// A user's text inside a message, in double quotes, cut short if it is very long.
std::string in_quotes(std::string_view text);

// The variable's value, or empty if it is unset. A set-user-ID program sees none, as its caller could
// otherwise name a daemon, and so choose the code that it loads.
std::string environment_value(const char* name);

}  // namespace kcache::core
