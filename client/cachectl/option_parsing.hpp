#pragma once

#include <CLI/CLI.hpp>

#include "common/architecture.hpp"
#include "common/request.hpp"
#include "common/text.hpp"
#include "common/units.hpp"

namespace kcache::core {

// An option whose text goes through `parse`, and whose error is one of usage.
template <typename Target, typename Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, Target& target, Parse parse,
                        const std::string& help) {
  const auto set = [&target, parse, flag](const std::string& text) {
    const auto value = parse(text);
    if (!value) throw CLI::ValidationError(flag, value.error().message);
    target = *value;
  };
  return command.add_option_function<std::string>(flag, set, help);
}

// An empty value is usually a script's unset variable, and must not read as "not given".
inline Result<std::string> parse_text(const std::string& text) {
  if (text.empty()) return Error{ErrorCode::invalid_argument, "the value is empty"};
  return text;
}

inline Result<Output> parse_output(const std::string& text) {
  if (text == "cubin") return Output::cubin;
  if (text == "ptx") return Output::ptx;
  if (text == "ltoir") return Output::ltoir;
  return Error{ErrorCode::invalid_argument, in_quotes(text) + " is not an output. Use cubin, ptx or ltoir"};
}

inline Result<std::chrono::milliseconds> parse_age(const std::string& text) {
  if (all_digits(text))
    return Error{ErrorCode::invalid_argument, in_quotes(text) + " needs a unit, as in 30d or 12h"};
  const auto age = parse_duration(text);
  return age ? std::max(*age, std::chrono::milliseconds(1)) : age;
}

// One value for each use of the flag, so that it does not swallow FILE.
inline CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& target,
                                 const std::string& help) {
  return command.add_option(flag, target, help)->allow_extra_args(false);
}

inline Result<std::string> parse_arch(const std::string& text) {
  if (const auto arch = canonical_arch(text)) return *arch;
  return Error{ErrorCode::invalid_argument, in_quotes(text) + " is not an architecture. Write it like sm_90"};
}

inline Result<std::string> parse_driver(const std::string& text) {
  return text.empty() ? parse_text(text) : canonical_driver(text);
}

inline Result<std::string> parse_key(const std::string& text) {
  if (text.size() >= 4 && text.size() <= 64 &&
      text.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos)
    return text;
  return Error{ErrorCode::invalid_argument,
               in_quotes(text) + " is not a key: that takes 4 to 64 hexadecimal digits"};
}

// Checks each value of a list, and puts it into its usual form.
inline CLI::Validator each(Result<std::string> (*parse)(const std::string&)) {
  const auto check = [parse](std::string& text) {
    const auto parsed = parse(text);
    if (parsed) text = *parsed;
    return parsed ? std::string() : parsed.error().message;
  };
  return {check, ""};
}

}  // namespace kcache::core
