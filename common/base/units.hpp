#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/result.hpp"

namespace kcache::core {

inline constexpr uint64_t kibibyte = 1024;
inline constexpr uint64_t mebibyte = 1024 * kibibyte;
inline constexpr uint64_t gibibyte = 1024 * mebibyte;

// Reads a size such as "4096", "10G", "1.5 GiB" or "512mb". Every unit is a power of 1024, however it is
// spelt.
Result<uint64_t> parse_size(std::string_view text);

// Reads a duration such as "250ms", "90s", "10m", "1.5h", "30d" or "2w". A bare number means seconds.
Result<std::chrono::milliseconds> parse_duration(std::string_view text);

// Both give text that the parsers accept, rounded to one decimal.
std::string format_size(uint64_t bytes);
std::string format_duration(std::chrono::milliseconds duration);

}  // namespace kcache::core
