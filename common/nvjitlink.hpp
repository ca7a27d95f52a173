#pragma once

#include <string>
#include <vector>

#include "common/architecture.hpp"
#include "common/compile_output.hpp"
#include "common/shared_library.hpp"

namespace kcache::core {

inline constexpr int nvjitlink_internal_error = 6;

// nvJitLink, opened at run time. It stays loaded until the process ends, and may be used from any thread.
class NvJitLink {
 public:
  static Result<NvJitLink> load(const std::vector<std::string>& libraries);

  CompilerInfo info() const;
  CompileOutput link(const std::vector<std::string>& options, const std::vector<LinkInput>& inputs) const;

 private:
  explicit NvJitLink(SharedLibrary library) : library_(library) {}

  template <typename... Arguments>
  int invoke(const std::string& function, Arguments... arguments) const;
  std::string output(void* link, const std::string& what) const;

  SharedLibrary library_;
};

}  // namespace kcache::core
