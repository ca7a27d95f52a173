#pragma once

#include <optional>
#include <string>

#include "common/toolkit_files.hpp"

namespace kcache::core {

// A toolkit that this process has loaded.
struct LoadedToolkit {
  // The first of this tool, or the one that the dynamic linker knows by `name`.
  static std::optional<LoadedToolkit> find(Tool tool, const std::string& name = "");

  // The files that it runs from: for NVRTC, with the very builtins that it has loaded or will load.
  // An error if they cannot be told, as when the library was replaced on disk. They have not been observed.
  Result<std::vector<ToolkitFile>> files() const;

  Tool tool = Tool::nvrtc;
  std::string name;
  std::string soname;
  uintptr_t address = 0;
};

// The folders in which a loaded library's own calls of dlopen() look, in order. An empty name is the
// program's.
std::vector<std::string> library_search_path(const std::string& name);

}  // namespace kcache::core
