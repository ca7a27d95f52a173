#pragma once

#include <string>

#include "common/result.hpp"

namespace kcache::core {

// Whether the kernel has Landlock, without which a parent could read all that the daemon can.
bool can_confine_reading();

// Confines a warm parent, for good, before it loads a library that may be anyone's. It can then
// fork workers and talk on its socket, and read nothing but `folder` and the system's libraries. It
// cannot write a file, make a socket, run a program, signal a process or leave its process group.
// Without Landlock, reading stays open if the toolkit `is_trusted`, and otherwise this fails.
Result<> confine_parent(const std::string& folder, bool is_trusted);

// The names of the system calls that the confined parent has been refused, with commas between them.
std::string calls_denied_to_parent();

}  // namespace kcache::core
