#pragma once

#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// The parts of an installation find each other by relative paths, so a tree works from any prefix.
enum class Folder { bin, lib, libexec };

// Returns the path of the file `name` in `folder`, in the installation of the running program.
Result<std::string> installed_file(Folder folder, const std::string& name);
// This is the same for code in libkcache.so, which runs in other people's programs.
Result<std::string> installed_with_library(Folder folder, const std::string& name);

// Returns the path by which the library at this address was loaded, or an empty string.
std::string library_at(const void* address);

}  // namespace kcache::core
