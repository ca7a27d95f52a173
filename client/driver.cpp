#include "client/driver.hpp"

#include <dlfcn.h>

namespace kcache::core {
namespace {

constexpr int compute_capability_major = 75;
constexpr int compute_capability_minor = 76;

template <typename... Arguments>
bool call_driver(const char* function, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  void* address = driver != nullptr ? dlsym(driver, function) : nullptr;
  return address != nullptr && reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) == 0;
}

}  // namespace

std::optional<std::string> driver_version() {
  int version = 0;
  if (!call_driver("cuDriverGetVersion", &version)) return std::nullopt;
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

std::optional<std::string> first_gpu_arch() {
  int device = 0;
  int major = 0;
  int minor = 0;
  if (!call_driver("cuInit", 0U) || !call_driver("cuDeviceGet", &device, 0) ||
      !call_driver("cuDeviceGetAttribute", &major, compute_capability_major, device) ||
      !call_driver("cuDeviceGetAttribute", &minor, compute_capability_minor, device)) {
    return std::nullopt;
  }
  return "sm_" + std::to_string(major) + std::to_string(minor);
}

}  // namespace kcache::core
