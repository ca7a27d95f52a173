#pragma once

#include "common/os/shared_library.hpp"
#include "common/tools/compiler.hpp"
#include "common/tools/nvvm/nvvm_input.hpp"

namespace kcache::core {

// These are statuses of nvvm.h.
inline constexpr int nvvm_out_of_memory = 1;
inline constexpr int nvvm_invalid_program = 5;

// Calls a libNVVM that was opened at run time. The caller of load() owns it, and any thread may call it.
class Nvvm final : public Compiler {
 public:
  static Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries);
  explicit Nvvm(SharedLibrary library) : library_(library) {}

  CompilerInfo info() const override;
  CompileOutput run(const Request& request) const override;
  CompileOutput warm_up() const override;
  std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const override;

  CompileOutput compile(const std::vector<std::string>& options, const NvvmInput& input) const;

 private:
  template <typename... Arguments>
  int invoke(const std::string& function, Arguments... arguments) const {
    return library_.call(nvvm_invalid_program, "nvvm" + function, arguments...);
  }
  std::string output(void* program, const std::string& what) const;

  SharedLibrary library_;
};

}  // namespace kcache::core
