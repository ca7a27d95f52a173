#pragma once

#include <string>

#include "common/result.hpp"

namespace kcache::core {

// The parts of an installation find each other by relative paths, so a tree works from any prefix.
enum class Folder { bin, lib, libexec };

// A file of the same installation as `own_file`, which lies in `own_folder`.
Result<std::string> installed_file(Folder folder, const std::string& name, Folder own_folder = Folder::bin,
                                   const std::string& own_file = "/proc/self/exe");

}  // namespace kcache::core
