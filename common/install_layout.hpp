#pragma once

#include <string>

#include "common/result.hpp"

namespace kcache::core {

// An executable of the same installation, by its path from the folder of the running one. So a
// tree works from any prefix.
Result<std::string> sibling_executable(const std::string& relative_path);

}  // namespace kcache::core
