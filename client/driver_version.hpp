#pragma once

#include <string>

namespace kcache::core {

// The CUDA version that the driver supports, such as "13.0", or nothing without a driver.
//
// Loading the driver takes longer than a hit. So unless the process has loaded it, the version comes from a
// small file that the first process of this user wrote, for as long as the driver's files stay the same.
std::string driver_version();

}  // namespace kcache::core
