#pragma once

#include "common/tools/tool.hpp"

namespace kcache::core {

// Returns every tool that kcache serves.
ToolList all_tools();

// Returns whether the program's name says nothing of it. CuPy's names are digests, and some programs have
// none.
bool is_made_up_name(const std::string& program);

}  // namespace kcache::core
