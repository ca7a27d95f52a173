#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

// NVRTC loads a second library, its builtins, by a name such as "libnvrtc-builtins.so.13.0". They count as
// part of its toolkit, because an NVRTC that was moved can load the builtins of another.
namespace kcache::core {

bool is_builtins_name(std::string_view name);

// Returns the builtins in the folder for a major version such as "13", in the order of their names. It is an
// error if there are none.
Result<std::vector<std::string>> find_builtins(const std::string& folder, const std::string& major);

// Returns the builtins beside an NVRTC that this process has loaded. The one that it needs is listed even if
// it is not there, as it may lie elsewhere on the search path.
Result<std::vector<std::string>> builtins_of_loaded(const std::string& library, const std::string& folder);

}  // namespace kcache::core
