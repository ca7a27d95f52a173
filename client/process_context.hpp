#pragma once

#include <optional>
#include <string>

#include "common/request.hpp"
#include "common/toolkit_files.hpp"

// What the calling process adds to a request.
namespace kcache::core {

// The toolkit that a request names: the one in `directory` if that is given, else one that this
// process has loaded, else $CUDA_HOME's. Nothing leaves the choice to the daemon.
Result<std::optional<ToolkitFiles>> own_toolkit(const std::string& directory);

// The files as they are now, with digests where signatures cannot be trusted.
Result<std::vector<ToolkitFile>> observe_toolkit(const ToolkitFiles& toolkit);

void set_working_directory(Request& request);

// From $KCACHE_PATHS.
Result<PathMode> default_path_mode();

// A reason to compile in-process, if the environment changes what NVRTC does. A worker's does not.
std::optional<Error> environment_bypass();

}  // namespace kcache::core
