#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "common/result.hpp"

// How cachectl speaks. Whatever came from a user stays inert text.
namespace kcache::core {

using Json = nlohmann::ordered_json;

inline constexpr int exit_done = 0;
inline constexpr int exit_failed = 1;
inline constexpr int exit_usage = 2;
inline constexpr int exit_unreachable = 3;

// In ASCII. A byte that is not UTF-8 becomes U+FFFD.
void print_json(const Json& report);

// Aligned columns.
void print_table(const std::vector<std::vector<std::string>>& rows);

void print_line(const std::string& text);

// To standard error.
void print_note(const std::string& text);

// Prints the error, with --json also as the field "error" of `report`. Returns the exit status.
int fail(const Error& error, bool json, Json report = Json::object());

}  // namespace kcache::core
