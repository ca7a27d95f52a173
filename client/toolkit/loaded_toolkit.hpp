#pragma once

#include <optional>
#include <string>

#include "common/tools/toolkit_files.hpp"

namespace kcache::core {

// A LoadedToolkit describes a toolkit that this process has loaded.
struct LoadedToolkit {
  // Returns the library that the dynamic linker knows by `name`. If `name` is empty, it returns the first
  // loaded library of this tool.
  static std::optional<LoadedToolkit> find(const Tool& tool, const std::string& name = "");

  // Returns the files that the toolkit runs from: the library, and exactly those companions that it has
  // loaded or will load. The files have not been observed yet. It is an error if they cannot be determined,
  // as when the library was replaced on disk.
  Result<std::vector<ToolkitFile>> files() const;

  const Tool* tool = nullptr;
  std::string name;
  std::string soname;
  uintptr_t address = 0;
};

// Returns the folders that a loaded library's own calls of dlopen() search, in order. An empty name stands
// for the program itself.
std::vector<std::string> library_search_path(const std::string& name);

}  // namespace kcache::core
