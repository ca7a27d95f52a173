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
  // Where the client reads the file, if that is not `path`. The daemon needs builtins under the name that
  // NVRTC asks for, and the loaded file may have another.
  std::string loaded_from = {};

  const std::string& readable_path() const { return loaded_from.empty() ? path : loaded_from; }
};

// `directory` holds the tool's library, or is the top of a system install, a wheel or a conda environment.
Result<ToolkitFiles> find_toolkit(const std::string& directory, Tool tool = Tool::nvrtc);

// $CUDA_HOME's, or else the first in the usual places.
Result<ToolkitFiles> find_any_toolkit(Tool tool = Tool::nvrtc);

// The builtins in the folder for a major version such as "13", in the order of their names.
std::vector<std::string> builtins_in(const std::string& directory, const std::string& major);

std::string file_name(std::string_view path);
// Whether it is like "libnvrtc-builtins.so.13.0".
bool is_builtins_name(std::string_view name);

}  // namespace kcache::core
