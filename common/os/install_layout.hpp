#pragma once

#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// The parts of an installation find each other by relative paths, so a tree works from any prefix.
enum class Folder { bin, lib, libexec };

// Returns the path of the file `name` in `folder`, in the same installation as `own_file`. `own_folder` says
// where `own_file` lies.
Result<std::string> installed_file(Folder folder, const std::string& name, Folder own_folder = Folder::bin,
                                   const std::string& own_file = "/proc/self/exe");

}  // namespace kcache::core
