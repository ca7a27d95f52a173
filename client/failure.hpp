#pragma once

#include <string>

#include "common/compile_output.hpp"
#include "common/request.hpp"

namespace kcache::core {

// What to tell a person about a compile or link that failed: its log, or else the cause. NVRTC leaves no log
// when it refuses its arguments.
std::string describe_failure(const Request& request, const CompileOutput& output);

}  // namespace kcache::core
