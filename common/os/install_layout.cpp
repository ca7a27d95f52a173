#include "common/os/install_layout.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <filesystem>

namespace kcache::core {
namespace {

std::filesystem::path configured(Folder folder) {
  switch (folder) {
    case Folder::bin: return KCACHE_BINDIR;
    case Folder::libexec: return KCACHE_LIBEXECDIR "/kcache";
    case Folder::lib: break;
  }
  return KCACHE_LIBDIR;
}

Result<std::string> installed_with(Folder folder, const std::string& name, Folder own_folder,
                                   const std::string& own_file) {
  std::error_code error;
  // After an upgrade, a running program's own file is gone, but its link still names the folder.
  std::filesystem::path self = std::filesystem::canonical(own_file, error);
  if (error) self = std::filesystem::read_symlink(own_file, error);
  if (error) return system_failure("cannot find " + own_file, error.value());
  const std::filesystem::path relative = configured(folder).lexically_relative(configured(own_folder));
  std::string path = (self.parent_path() / relative / name).lexically_normal();
  if (access(path.c_str(), R_OK) == 0) return path;
  const int cause = errno;
  return system_failure("the installation is incomplete: cannot read " + path, cause);
}

}  // namespace

Result<std::string> installed_file(Folder folder, const std::string& name) {
  return installed_with(folder, name, Folder::bin, "/proc/self/exe");
}

Result<std::string> installed_with_library(Folder folder, const std::string& name) {
  return installed_with(folder, name, Folder::lib, library_at(reinterpret_cast<void*>(&configured)));
}

std::string library_at(const void* address) {
  Dl_info place{};
  if (dladdr(address, &place) == 0 || place.dli_fname == nullptr) return "";
  return place.dli_fname;
}

}  // namespace kcache::core
