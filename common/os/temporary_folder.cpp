#include "common/os/temporary_folder.hpp"

#include <cstdlib>
#include <filesystem>

namespace kcache::core {

Result<TemporaryFolder> TemporaryFolder::make() {
  std::error_code error;
  const std::filesystem::path chosen = std::filesystem::temp_directory_path(error);
  std::string path = std::filesystem::canonical(error ? "/tmp" : chosen, error) / "kcache-XXXXXX";
  if (error) return system_failure("cannot use the folder for temporary files", error.value());
  if (mkdtemp(path.data()) == nullptr) return system_failure("cannot create " + path, errno);
  return TemporaryFolder(path);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

}  // namespace kcache::core
