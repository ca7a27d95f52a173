#pragma once

#include "common/tools/tool.hpp"

namespace kcache::core {

// Returns every tool that kcache serves.
ToolList all_tools();

}  // namespace kcache::core
