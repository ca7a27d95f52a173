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
// own environment has in them. `with_ptx` adds what it takes to cache the PTX that the program hands to the
// driver.
Result<std::vector<EnvironmentVariable>> run_environment(bool with_ptx);

}  // namespace kcache::core
