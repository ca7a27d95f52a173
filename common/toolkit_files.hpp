#pragma once

#include <string>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// Where a toolkit's libraries are.
struct ToolkitFiles {
  std::string directory;
  // Absolute paths: NVRTC, then the builtins that it may load, in the order of their names.
  std::vector<std::string> libraries;
};

// `directory` holds libnvrtc.so.N, or is the parent of the one that does.
Result<ToolkitFiles> find_toolkit(const std::string& directory);

// The toolkit of this NVRTC library.
Result<ToolkitFiles> toolkit_of_library(const std::string& nvrtc);

// $CUDA_HOME's, or else the first in the usual places.
Result<ToolkitFiles> find_any_toolkit();

// "13" from "libnvrtc.so.13" or "libnvrtc.so.13.0.88", and empty from any other file name.
std::string nvrtc_major(const std::string& file_name);

}  // namespace kcache::core
