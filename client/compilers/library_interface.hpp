#pragma once

#include <optional>
#include <string>

namespace kcache::core {

// Returns a digest of what a linker takes from a shared library: its symbols, their versions, and its name.
// PyTorch's libraries have a gigabyte of code, and hashing that would take longer than the link.
//
// Returns nothing if the file is not a 64-bit shared library.
std::optional<std::string> interface_of_library(const std::string& path);

}  // namespace kcache::core
