#include "common/install_layout.hpp"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

namespace kcache::core {

Result<std::string> sibling_executable(const std::string& relative_path) {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return system_failure("cannot read /proc/self/exe", error.value());
  std::string path = (self.parent_path() / relative_path).lexically_normal();
  if (access(path.c_str(), X_OK) == 0) return path;
  const int cause = errno;
  return system_failure("the installation is incomplete: cannot run " + path, cause);
}

}  // namespace kcache::core
