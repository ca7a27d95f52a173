#pragma once

#include <map>
#include <string>
#include <string_view>

namespace kcache::core {

// Each feeds bytes to one of kcache's parsers, and returns whether they were well-formed. It aborts if
// what the parser gives is unsound. Seeds are in seeds/NAME, where only those named "bad-*" are malformed.
const std::map<std::string, bool (*)(std::string_view)>& fuzz_targets();

}  // namespace kcache::core
