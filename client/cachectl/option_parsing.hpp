#pragma once

#include <CLI/CLI.hpp>

#include "client/cachectl/commands/commands.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/binary/architecture.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// Adds an option whose text `parse` converts and stores in `target`. A failure to parse is a usage error. The
// help shows `value_name` in place of the text.
template <typename Target, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, const std::string& value_name,
                        Target& target, Parse parse, const std::string& help) {
  const auto set = [&target, parse, flag](const std::string& text) {
    const auto value = parse(text);
    if (!value) throw CLI::ValidationError(flag, value.error().message);
    target = *value;
  };
  return command.add_option_function<std::string>(flag, set, help)->type_name(value_name);
}

// Refuses an empty value. That is usually a script's unset variable, and must not be taken for "not given".
inline Result<std::string> parse_text(const std::string& text) {
  if (text.empty()) return Error::invalid("the value is empty");
  return text;
}

inline Result<Output> parse_output(const std::string& text) {
  if (text == "cubin") return Output::cubin;
  if (text == "ptx") return Output::ptx;
  if (text == "ltoir") return Output::ltoir;
  return Error::invalid(in_quotes(text) + " is not an output. Use cubin, ptx or ltoir");
}

inline bool has_lone_capital_m(const std::string& text) {
  for (size_t at = text.find('M'); at != std::string::npos; at = text.find('M', at + 1)) {
    if (std::isalpha(static_cast<unsigned char>(text[at + 1])) == 0) return true;
  }
  return false;
}

inline Result<std::chrono::milliseconds> parse_age(const std::string& text) {
  if (all_digits(text)) return Error::invalid(in_quotes(text) + " needs a unit, as in 30d or 12h");
  const auto age = parse_duration(text);
  if (!age) return age.error();
  // Other programs write months in this way, and reading them as minutes would purge nearly everything.
  if (has_lone_capital_m(text)) {
    return Error::invalid(in_quotes(text) +
                          " could mean months or minutes. Write 30d for a month, or 1m for a minute");
  }
  // An age of zero would be taken for "not given".
  return std::max(*age, std::chrono::milliseconds(1));
}

inline Result<std::chrono::milliseconds> parse_interval(const std::string& text) {
  auto interval = parse_duration(text);
  if (interval && *interval < std::chrono::milliseconds(10))
    return Error::invalid(in_quotes(text) + " is shorter than 10ms");
  return interval;
}

// Adds a flag that may be repeated. Each use takes one value, so that the flag does not consume FILE.
inline CLI::Option* add_repeated(CLI::App& command, const std::string& flag, const std::string& value_name,
                                 std::vector<std::string>& target, const std::string& help) {
  return command.add_option(flag, target, help)->allow_extra_args(false)->type_name(value_name);
}

// Adds an argument that a command cannot do without.
template <typename Target>
CLI::Option* add_operand(CLI::App& command, const std::string& name, Target& target,
                         const std::string& help) {
  return command.add_option(name, target, help)->required()->type_name("");
}

inline Result<std::string> parse_arch(const std::string& text) {
  if (const auto arch = canonical_arch(text)) return *arch;
  return Error::invalid(in_quotes(text) + " is not an architecture. Write it like sm_90");
}

inline Result<std::string> parse_driver(const std::string& text) {
  if (text.empty()) return parse_text(text);
  return canonical_driver(text);
}

inline Result<std::string> parse_key(const std::string& text) {
  constexpr size_t whole_key_digits = 64;
  const bool is_hex = text.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
  if (is_hex && text.size() >= min_prefix_digits && text.size() <= whole_key_digits) return text;
  return Error::invalid(in_quotes(text) + " is not a key: that takes 4 to 64 hexadecimal digits");
}

// Returns a validator that checks each value of an option with `parse`, and replaces it with its canonical
// form.
inline CLI::Validator each(Result<std::string> (*parse)(const std::string&)) {
  const auto check = [parse](std::string& text) {
    const auto parsed = parse(text);
    if (!parsed) return parsed.error().message;
    text = *parsed;
    return std::string();
  };
  return {check, ""};
}

}  // namespace kcache::core
