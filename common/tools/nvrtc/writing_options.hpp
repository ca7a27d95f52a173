#pragma once

#include "common/tools/tool.hpp"

namespace kcache::core {

// Deals with the options that would have NVRTC write files in the caller's process: --pch and
// --use-bundled-headers. It runs in the client. An error is a reason to compile in-process.
Result<> prepare_writing_options(Request& request, const WithCompiler& with_compiler);

}  // namespace kcache::core
