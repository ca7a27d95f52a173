#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// Compiles PTX to a cubin for a GPU of this architecture, such as "sm_90". It runs a ptxas that is no newer
// than the driver, so it accepts no PTX that the driver would refuse. That process loads the preload library,
// and so is cached and counted like any other ptxas.
//
// An error is a reason to leave the PTX to the driver. An empty cubin means the same, after a failure of
// ptxas that has been counted already.
Result<std::string> assemble(std::string_view ptx, std::string arch, const std::vector<std::string>& flags,
                             const std::string& driver);

}  // namespace kcache::core
