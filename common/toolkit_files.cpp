#include "common/toolkit_files.hpp"

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <memory>

#include "common/text.hpp"

namespace kcache::core {
namespace {

#if defined(__aarch64__)
constexpr const char* system_libraries = "/usr/lib/aarch64-linux-gnu";
constexpr const char* target_libraries = "/targets/sbsa-linux/lib";
#else
constexpr const char* system_libraries = "/usr/lib/x86_64-linux-gnu";
constexpr const char* target_libraries = "/targets/x86_64-linux/lib";
#endif

constexpr std::string_view builtins_prefix = "libnvrtc-builtins.so.";

Result<ToolkitFiles> toolkit_of_library(const std::string& library, Tool tool, const std::string& major) {
  std::error_code error;
  const std::string path =
      library.starts_with('/') ? library : std::filesystem::absolute(library, error).string();
  ToolkitFiles files{path.substr(0, path.rfind('/')), {path}, tool};
  if (tool == Tool::nvjitlink) return files;
  for (std::string& builtins : builtins_in(files.directory, major))
    files.libraries.push_back(std::move(builtins));
  if (files.libraries.size() > 1) return files;
  return Error{ErrorCode::not_found, "the toolkit in " + files.directory + " has no " +
                                         std::string(builtins_prefix) + major + ".N beside its NVRTC"};
}

}  // namespace

std::vector<std::string> builtins_in(const std::string& directory, const std::string& major) {
  const std::string prefix = std::string(builtins_prefix).append(major).append(".");
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(directory.c_str()), closedir);
  while (const dirent* file = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view name = file->d_name;
    if (name.starts_with(prefix) && is_builtins_name(name)) paths.push_back((directory + '/').append(name));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

std::string name_of(Tool tool) {
  return tool == Tool::nvrtc ? "NVRTC" : "nvJitLink";
}

std::string library_of(Tool tool) {
  return tool == Tool::nvrtc ? "libnvrtc.so" : "libnvJitLink.so";
}

std::string file_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

bool is_builtins_name(std::string_view name) {
  if (!name.starts_with(builtins_prefix) || name.size() > 64) return false;
  name.remove_prefix(builtins_prefix.size());
  const size_t dot = name.find('.');
  return dot != std::string_view::npos && all_digits(name.substr(0, dot)) && all_digits(name.substr(dot + 1));
}

Result<ToolkitFiles> find_toolkit(const std::string& directory, Tool tool) {
  const std::string top = directory.substr(0, directory.find_last_not_of('/') + 1);
  std::vector<const char*> places{"", "/lib64", "/lib", target_libraries, "/cu13/lib", "/cuda_nvrtc/lib"};
  // The wheels of CUDA 12 have a folder each.
  if (tool == Tool::nvjitlink) places.push_back("/nvjitlink/lib");
  if (tool == Tool::nvjitlink && top.ends_with("/cuda_nvrtc")) places.push_back("/../nvjitlink/lib");
  if (tool == Tool::nvjitlink && top.ends_with("/cuda_nvrtc/lib")) places.push_back("/../../nvjitlink/lib");
  for (const char* below : places) {
    for (const char* major : {"14", "13", "12"}) {
      const std::string library = top + below + '/' + library_of(tool) + '.' + major;
      if (access(library.c_str(), F_OK) == 0) return toolkit_of_library(library, tool, major);
    }
  }
  return Error{ErrorCode::not_found, "no toolkit in " + directory + ": there is no " + library_of(tool) +
                                         ".N of CUDA 12 or later in it, or in lib64 or lib below it"};
}

Result<ToolkitFiles> find_any_toolkit(Tool tool) {
  for (const std::string& place :
       {environment_value("CUDA_HOME"), environment_value("CUDA_PATH"), environment_value("CONDA_PREFIX"),
        std::string("/usr/local/cuda"), std::string("/opt/cuda"), std::string(system_libraries),
        std::string("/usr/lib64")}) {
    if (place.empty()) continue;
    if (auto files = find_toolkit(place, tool)) return files;
  }
  return Error{ErrorCode::not_found, "no CUDA toolkit found. Set CUDA_HOME, or name the folder that holds " +
                                         library_of(tool) + ".N as the toolkit"};
}

}  // namespace kcache::core
