#include "common/install_layout.hpp"

#include <unistd.h>

#include <filesystem>

namespace kcache::core {
namespace {

std::filesystem::path configured(Folder folder) {
  if (folder == Folder::libexec) return KCACHE_LIBEXECDIR "/kcache";
  return folder == Folder::bin ? KCACHE_BINDIR : KCACHE_LIBDIR;
}

}  // namespace

Result<std::string> installed_file(Folder folder, const std::string& name, Folder own_folder,
                                   const std::string& own_file) {
  std::error_code error;
  // After an upgrade, a running program's own file is gone, but its link still names the folder.
  std::filesystem::path self = std::filesystem::canonical(own_file, error);
  if (error) self = std::filesystem::read_symlink(own_file, error);
  if (error) return system_failure("cannot find " + own_file, error.value());
  std::string path =
      (self.parent_path() / configured(folder).lexically_relative(configured(own_folder)) / name)
          .lexically_normal();
  if (access(path.c_str(), R_OK) == 0) return path;
  const int cause = errno;
  return system_failure("the installation is incomplete: cannot read " + path, cause);
}

}  // namespace kcache::core
