#include "common/base/units.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <span>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

struct Unit {
  std::string_view name;
  // The spellings are in lower case, each between two bars. An empty one makes this the unit of a bare
  // number.
  std::string_view spellings;
  uint64_t factor;
};

constexpr Unit size_units[] = {{"B", "||b|", 1},
                               {"KiB", "|k|kb|ki|kib|", kibibyte},
                               {"MiB", "|m|mb|mi|mib|", mebibyte},
                               {"GiB", "|g|gb|gi|gib|", gibibyte},
                               {"TiB", "|t|tb|ti|tib|", 1024 * gibibyte}};

constexpr Unit duration_units[] = {{"ms", "|ms|", 1},
                                   {"s", "||s|sec|second|seconds|", 1000},
                                   {"m", "|m|min|minute|minutes|", 60'000},
                                   {"h", "|h|hour|hours|", 3'600'000},
                                   {"d", "|d|day|days|", 86'400'000},
                                   {"w", "|w|week|weeks|", 604'800'000}};

std::optional<uint64_t> parse_scaled(std::string_view text, std::span<const Unit> units, double max_value) {
  text = trimmed(text);
  double number = 0;
  const auto parsed =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (parsed.ec != std::errc() || !(number >= 0)) return std::nullopt;
  const std::string spelling =
      lower_case(trimmed(text.substr(static_cast<size_t>(parsed.ptr - text.data()))));
  if (contains(spelling, "|")) return std::nullopt;
  for (const Unit& unit : units) {
    const double value = number * static_cast<double>(unit.factor);
    if (contains(unit.spellings, "|" + spelling + "|") && value <= max_value) return std::llround(value);
  }
  return std::nullopt;
}

// Adds up the parts of a text such as "1h30m". Each part needs its unit, as "1h30" could mean minutes or
// seconds.
std::optional<uint64_t> parse_sum(std::string_view text, std::span<const Unit> units, double max_value) {
  constexpr std::string_view digits = "0123456789.";
  uint64_t sum = 0;
  for (text = trimmed(text); !text.empty();) {
    const size_t unit = text.find_first_not_of(digits);
    const std::string_view part = text.substr(0, text.find_first_of(digits, unit));
    const bool has_unit = unit < part.size() && !trimmed(part.substr(unit)).empty();
    const auto value = parse_scaled(part, units, max_value - static_cast<double>(sum));
    if (!has_unit || !value) return std::nullopt;
    sum += *value;
    text.remove_prefix(part.size());
    if (text.empty()) return sum;
  }
  return std::nullopt;
}

std::string format_scaled(uint64_t value, std::span<const Unit> units, std::string_view gap) {
  const Unit* unit = units.data();
  for (const Unit& larger : units) {
    if (value >= larger.factor) unit = &larger;
  }
  const auto tenths = std::llround(10 * static_cast<double>(value) / static_cast<double>(unit->factor));
  std::string text = std::to_string(tenths / 10);
  if (tenths % 10 != 0) text += "." + std::to_string(tenths % 10);
  return text.append(gap).append(unit->name);
}

}  // namespace

Result<uint64_t> parse_size(std::string_view text) {
  // The limit keeps a size well within a signed 64-bit number.
  constexpr double max_bytes = 1e18;
  if (const auto bytes = parse_scaled(text, size_units, max_bytes)) return *bytes;
  return Error::invalid(in_quotes(text) + " is not a size. Write it like 512MiB or 10G");
}

Result<std::chrono::milliseconds> parse_duration(std::string_view text) {
  // The limit is about a century, which is far from overflow even in nanoseconds.
  constexpr double max_milliseconds = 3.2e12;
  auto count = parse_scaled(text, duration_units, max_milliseconds);
  if (!count) count = parse_sum(text, duration_units, max_milliseconds);
  if (count) return std::chrono::milliseconds(*count);
  return Error::invalid(in_quotes(text) + " is not a duration. Write it like 90s, 1h30m or 30d");
}

std::string format_size(uint64_t bytes) {
  return format_scaled(bytes, size_units, " ");
}

std::string format_duration(std::chrono::milliseconds duration) {
  const auto up_to_days = std::span(duration_units).first(5);
  return format_scaled(static_cast<uint64_t>(std::max<int64_t>(duration.count(), 0)), up_to_days, "");
}

}  // namespace kcache::core
