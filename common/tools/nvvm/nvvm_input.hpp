#pragma once

#include <string>
#include <vector>

#include "common/request/content.hpp"
#include "common/request/request.hpp"

namespace kcache::core {

// libNVVM gives this name to a module that is added without one.
inline constexpr const char* unnamed_module = "<unnamed>";

// Holds NVVM IR, as text or as bitcode.
struct NvvmModule {
  std::string name;
  Content content;
  // Only what the other modules use is taken from a lazy one, such as libdevice.
  bool is_lazy = false;
};

// This is the `input` of libNVVM's requests. It belongs to its request, and any thread may read it while none
// changes it.
struct NvvmInput {
  std::vector<NvvmModule> modules;
  bool only_verifies = false;
};

template <typename Archive>
void fields(Archive& archive, NvvmModule& module) {
  archive(module.name, module.content.text, module.content.size, module.is_lazy);
}

template <typename Archive>
void fields(Archive& archive, NvvmInput& input) {
  archive(input.modules, input.only_verifies);
}

inline NvvmInput& nvvm_input(Request& request) {
  return std::any_cast<NvvmInput&>(request.input);
}

inline const NvvmInput& nvvm_input(const Request& request) {
  return std::any_cast<const NvvmInput&>(request.input);
}

}  // namespace kcache::core
