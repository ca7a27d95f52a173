#pragma once

#include <string>
#include <vector>

#include "common/request/content.hpp"
#include "common/request/request.hpp"
#include "common/tools/compiler.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// These are statuses of nvvm.h.
inline constexpr int nvvm_out_of_memory = 1;
inline constexpr int nvvm_invalid_program = 5;

// libNVVM gives this name to a module that is added without one.
inline constexpr const char* unnamed_module = "<unnamed>";

// Holds NVVM IR, as text or as bitcode.
struct NvvmModule {
  std::string name;
  Content content;
  // Only what the other modules use is taken from a lazy one, such as libdevice.
  bool is_lazy = false;

  void fields(auto& archive) { archive(name, content.text, content.size, is_lazy); }
};

// This is the `input` of libNVVM's requests.
struct NvvmInput {
  std::vector<NvvmModule> modules;
  bool only_verifies = false;

  void fields(auto& archive) { archive(modules, only_verifies); }
};

inline NvvmInput& nvvm_input(Request& request) {
  return std::any_cast<NvvmInput&>(request.input);
}

inline const NvvmInput& nvvm_input(const Request& request) {
  return std::any_cast<const NvvmInput&>(request.input);
}

// Returns the tool that compiles NVVM IR to PTX or to LTO-IR. The input of its requests is an NvvmInput.
const Tool& nvvm_tool();

Result<std::unique_ptr<Compiler>> load_nvvm(const std::vector<std::string>& libraries);

}  // namespace kcache::core
