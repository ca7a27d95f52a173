#pragma once

#include "common/request/compile_output.hpp"

namespace kcache::core {

// Names the first part in which two outputs for one request differ, such as "the cubin". Returns an empty
// string if they differ only in what a compiler itself varies from run to run.
std::string output_difference(const CompileOutput& one, const CompileOutput& other);

}  // namespace kcache::core
