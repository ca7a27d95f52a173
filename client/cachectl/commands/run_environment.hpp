#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

struct EnvironmentVariable {
  const char* name;
  std::string value;
};

// Returns the variables that make a program load the preload library. Their values keep what this process's
// own environment has in them.
Result<std::vector<EnvironmentVariable>> run_environment();

}  // namespace kcache::core
