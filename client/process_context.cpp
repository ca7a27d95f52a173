#include "client/process_context.hpp"

#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>

#include "common/file_observer.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

std::string loaded_nvrtc() {
  std::string found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t /*size*/, void* result) {
        const std::string path = library->dlpi_name;
        if (nvrtc_major(path.substr(path.rfind('/') + 1)).empty()) return 0;
        *static_cast<std::string*>(result) = path;
        return 1;
      },
      &found);
  return found;
}

bool is_same_directory(const char* one, const char* other) {
  struct stat first {};
  struct stat second {};
  return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

Result<std::optional<ToolkitFiles>> own_toolkit(const std::string& directory) {
  const std::string loaded = directory.empty() ? loaded_nvrtc() : "";
  if (!directory.empty() || !loaded.empty()) {
    auto files = loaded.empty() ? find_toolkit(directory) : toolkit_of_library(loaded);
    if (!files) return files.error();
    return std::optional(std::move(*files));
  }
  const std::string home = environment_value("CUDA_HOME");
  if (home.empty()) return std::optional<ToolkitFiles>();
  auto files = find_toolkit(home);
  return files ? std::optional(std::move(*files)) : std::nullopt;
}

Result<std::vector<ToolkitFile>> observe_toolkit(const ToolkitFiles& toolkit) {
  FileObserver observer;
  std::vector<ToolkitFile> files;
  for (const std::string& path : toolkit.libraries) {
    files.push_back({path, observer.observe(path, false)});
    if (!is_regular(files.back().seen.kind)) return Error{ErrorCode::unsupported, "cannot read " + path};
  }
  return files;
}

void set_working_directory(Request& request) {
  char directory[PATH_MAX];
  request.working_directory = getcwd(directory, sizeof directory) != nullptr ? directory : "";
  const std::string pwd = environment_value("PWD");
  const bool is_alias =
      pwd.starts_with('/') && pwd != request.working_directory && is_same_directory(pwd.c_str(), ".");
  request.pwd = is_alias ? pwd : "";
}

Result<PathMode> default_path_mode() {
  const std::string text = environment_value("KCACHE_PATHS");
  auto mode = parse_path_mode(text.empty() ? "auto" : text);
  if (!mode) return Error{mode.error().code, "KCACHE_PATHS: " + mode.error().message};
  return mode;
}

std::optional<Error> environment_bypass() {
  for (const char* name : {"NVRTCWIZ", "NV_NVVM_VERSION", "LLVM_OVERRIDE_PRODUCER"}) {
    if (std::getenv(name) != nullptr)
      return Error{ErrorCode::unsupported, std::string(name) + " is set, which NVRTC reads"};
  }
  return std::nullopt;
}

}  // namespace kcache::core
