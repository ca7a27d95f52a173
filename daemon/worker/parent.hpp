#pragma once

#include "common/tools/tool.hpp"

namespace kcache::core {

// This is the whole main() of a worker program that serves these tools. kcached starts the program as the
// warm parent of one toolkit:
//
//   kcache-worker TOOL trusted|untrusted TOOLKIT-KEY LIBRARY...
//
// It confines itself, loads the toolkit, and forks one sandboxed worker for each compile. It never sees a
// user's input.
[[noreturn]] void run_warm_parent(ToolList tools, int argc, char** argv);

}  // namespace kcache::core
