#pragma once

#include <optional>
#include <string>

#include "common/request.hpp"
#include "common/toolkit_files.hpp"

// What the calling process adds to a request.
namespace kcache::core {

void set_working_directory(Request& request);

// From $KCACHE_PATHS.
Result<PathMode> default_path_mode();

// A reason to compile in-process, if the environment changes what NVRTC does. A worker's does not.
std::optional<Error> environment_bypass();

// Whether the variable is set to anything but nothing, 0, false, no or off.
bool is_switched_on(const char* variable);

}  // namespace kcache::core
