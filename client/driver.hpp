#pragma once

#include <optional>
#include <string>

// What the CUDA driver says of this machine. It is opened at run time; without it there is no answer.
namespace kcache::core {

// The CUDA version that it supports, such as "13.0".
std::optional<std::string> driver_version();

// That of the first visible GPU, such as "sm_90".
std::optional<std::string> first_gpu_arch();

}  // namespace kcache::core
