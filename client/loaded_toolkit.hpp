#pragma once

#include <optional>
#include <string>

#include "common/toolkit_files.hpp"

namespace kcache::core {

// A toolkit that this process has loaded. Call under a ForkBarrier.
struct LoadedToolkit {
  // The first of this tool, or the one that the dynamic linker knows by `name`.
  static std::optional<LoadedToolkit> find(Tool tool, const std::string& name = "");

  // The files that it runs from: for NVRTC, with the very builtins that it has loaded or will load.
  // An error if they cannot be told, as when the library was replaced on disk.
  Result<ToolkitFiles> files() const;

  Tool tool = Tool::nvrtc;
  std::string name;
  std::string soname;
  uintptr_t address = 0;
};

}  // namespace kcache::core
