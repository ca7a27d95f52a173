#pragma once

#include "common/tools/tool.hpp"

namespace kcache::testing {

// Returns a list with one tool, Shout, which turns text into capitals. The input of its requests is a
// Content, and its output goes where PTX would. It is the smallest example of a tool.
core::ToolList shout_tools();

}  // namespace kcache::testing
