#pragma once

#include <string>

namespace kcache::core {

// Returns the CUDA version that the driver supports, such as "13.0", or an empty string without a driver.
//
// Loading the driver takes longer than a hit. So unless the process has loaded it, the version comes from a
// small file that the first process of this user wrote. That file is used for as long as the driver's files
// stay the same.
std::string driver_version();

}  // namespace kcache::core
