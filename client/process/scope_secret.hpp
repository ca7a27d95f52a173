#pragma once

#include <string>

#include "common/base/result.hpp"

// A secret selects the scope of supplied results. It is $KCACHE_SCOPE, or else the content of
// $XDG_CONFIG_HOME/kcache/scope. White space around it, and a byte-order mark, do not count.
namespace kcache::core {

// "cachectl run" sets this variable, which allows create_scope_secret().
inline constexpr const char* create_scope_variable = "KCACHE_CREATE_SCOPE";

// Returns an empty string if there is no secret, and an error if there is one that cannot be used.
Result<std::string> scope_secret();
// Returns an empty string also for a secret that cannot be used. This is for administrative calls, which then
// show no entry of a secret's scope.
std::string usable_scope_secret();

// Writes the file with a random secret, unless it exists. Processes that do so at once all get the same one.
Result<std::string> create_scope_secret();

}  // namespace kcache::core
