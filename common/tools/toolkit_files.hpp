#pragma once

#include <string>
#include <vector>

#include "common/tools/tool.hpp"

namespace kcache::core {

// Says where a toolkit's libraries are. Tools are installed and loaded separately, so each has toolkits of
// its own.
struct ToolkitFiles {
  std::string directory;
  // These are absolute paths. The tool's library comes first, and then its companions in the order of their
  // names.
  std::vector<std::string> libraries;
  const Tool* tool = nullptr;
};

// `directory` holds the tool's library, or is the top of a system install, a wheel or a conda environment.
Result<ToolkitFiles> find_toolkit(const std::string& directory, const Tool& tool);

// Finds the toolkit of each tool that has one there. If none has, the error is that of the first tool.
Result<std::vector<ToolkitFiles>> find_toolkits(const std::string& directory, ToolList tools);

// Finds the toolkit in $CUDA_HOME, or else the first one in the usual places.
Result<ToolkitFiles> find_any_toolkit(const Tool& tool);

}  // namespace kcache::core
