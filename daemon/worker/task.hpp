#pragma once

#include <variant>

#include "common/nvjitlink.hpp"
#include "common/nvrtc.hpp"

namespace kcache::core {

using Compiler = std::variant<Nvrtc, NvJitLink>;

// The life of a worker inside its sandbox: one compile or link.
[[noreturn]] void run_task(const Compiler& compiler);

// The first run in a process takes longer than the next. Workers inherit the saving.
Result<> warm_up(const Compiler& compiler);

}  // namespace kcache::core
