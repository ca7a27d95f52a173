#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/probe.hpp"
#include "common/result.hpp"

namespace kcache::core {

// NVRTC and nvJitLink are installed and loaded apart, so each is a toolkit of its own.
enum class Tool { nvrtc, nvjitlink };

// "NVRTC" or "nvJitLink".
std::string name_of(Tool tool);
// "libnvrtc.so" or "libnvJitLink.so".
std::string library_of(Tool tool);

// Where a toolkit's libraries are.
struct ToolkitFiles {
  std::string directory;
  // Absolute paths: the tool, then the builtins that it may load, in the order of their names.
  std::vector<std::string> libraries;
  Tool tool = Tool::nvrtc;
};

struct ToolkitFile {
  std::string path;
  Observation seen;
};

// `directory` holds the tool's library, or is the top of a system install, a wheel or a conda environment.
Result<ToolkitFiles> find_toolkit(const std::string& directory, Tool tool = Tool::nvrtc);

// The toolkit of this library, whose major version is like "13".
Result<ToolkitFiles> toolkit_of_library(const std::string& library, Tool tool, const std::string& major);

// $CUDA_HOME's, or else the first in the usual places.
Result<ToolkitFiles> find_any_toolkit(Tool tool = Tool::nvrtc);

std::string file_name(std::string_view path);
// Whether it is like "libnvrtc-builtins.so.13.0".
bool is_builtins_name(std::string_view name);

}  // namespace kcache::core
