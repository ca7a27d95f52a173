#pragma once

#include <string>
#include <vector>

#include "common/os/shared_library.hpp"
#include "common/tools/compiler.hpp"
#include "common/tools/nvjitlink/link_inputs.hpp"

namespace kcache::core {

inline constexpr int nvjitlink_internal_error = 6;
inline constexpr std::string_view nvjitlink_arch_flag = "-arch=";

// Calls an nvJitLink that was opened at run time. The caller of load() owns it, and any thread may call it.
class NvJitLink final : public Compiler {
 public:
  static Result<std::unique_ptr<Compiler>> load(const std::vector<std::string>& libraries);
  explicit NvJitLink(SharedLibrary library) : library_(library) {}

  CompilerInfo info() const override;
  CompileOutput run(const Request& request) const override;
  CompileOutput warm_up() const override;
  std::unique_ptr<WorkerTask> make_task(const WorkerInput& input) const override;

  CompileOutput link(const std::vector<std::string>& options, const std::vector<LinkInput>& inputs) const;

 private:
  template <typename... Arguments>
  int invoke(const std::string& function, Arguments... arguments) const;
  std::string output(void* link, const std::string& what) const;

  SharedLibrary library_;
};

}  // namespace kcache::core
