#pragma once

#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// Confines a warm parent permanently, before it loads a library that any user may have supplied. It can then
// fork workers and talk on its socket, and read nothing but `folder` and the system's libraries. It
// cannot write a file, make a socket, run a program, signal a process or leave its process group.
// Without Landlock, reading stays open if the toolkit `is_trusted`, and otherwise this fails.
Result<> confine_parent(const std::string& folder, bool is_trusted);

// Returns the names of the system calls that the confined parent has been refused, with commas between them.
std::string calls_denied_to_parent();

}  // namespace kcache::core
