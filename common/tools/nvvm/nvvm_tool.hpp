#pragma once

#include "common/tools/nvvm/nvvm_input.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// Returns the tool that compiles NVVM IR to PTX or to LTO-IR. The input of its requests is an NvvmInput.
const Tool& nvvm_tool();

}  // namespace kcache::core
