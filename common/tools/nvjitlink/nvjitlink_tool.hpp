#pragma once

#include "common/tools/nvjitlink/link_inputs.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// Returns the tool that links compiled code. The input of its requests is a list of LinkInput.
const Tool& nvjitlink_tool();

// Adds the option to a link, unless it has it already.
void add_link_option(Request& link, const char* option);

}  // namespace kcache::core
