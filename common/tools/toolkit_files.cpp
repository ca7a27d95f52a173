#include "common/tools/toolkit_files.hpp"

#include <unistd.h>

#include <filesystem>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

#if defined(__aarch64__)
constexpr const char* system_libraries = "/usr/lib/aarch64-linux-gnu";
constexpr const char* target_libraries = "/targets/sbsa-linux/lib";
#else
constexpr const char* system_libraries = "/usr/lib/x86_64-linux-gnu";
constexpr const char* target_libraries = "/targets/x86_64-linux/lib";
#endif

Result<ToolkitFiles> toolkit_of_library(const std::string& library, const Tool& tool,
                                        const std::string& major) {
  std::error_code error;
  const std::string path =
      library.starts_with('/') ? library : std::filesystem::absolute(library, error).string();
  ToolkitFiles files{path.substr(0, path.rfind('/')), {path}, &tool};
  if (tool.companion_rules() == nullptr) return files;
  const auto companions = tool.companion_rules()->in_folder(files.directory, major);
  if (!companions) return companions.error();
  files.libraries.insert(files.libraries.end(), companions->begin(), companions->end());
  return files;
}

}  // namespace

Result<std::vector<ToolkitFiles>> find_toolkits(const std::string& directory, ToolList tools) {
  std::vector<ToolkitFiles> found;
  std::optional<Error> first_error;
  for (const Tool* tool : tools) {
    auto files = find_toolkit(directory, *tool);
    if (files) {
      found.push_back(std::move(*files));
    } else if (!first_error) {
      first_error = files.error();
    }
  }
  if (found.empty() && first_error) return *first_error;
  return found;
}

Result<ToolkitFiles> find_toolkit(const std::string& directory, const Tool& tool) {
  const std::string top = directory.substr(0, directory.find_last_not_of('/') + 1);
  std::vector<std::string> places{"", "/lib64", "/lib", target_libraries, "/cu13/lib"};
  for (std::string& place : tool.further_places(top)) places.push_back(std::move(place));
  for (const std::string& below : places) {
    for (const std::string major : tool.info().majors) {
      const std::string library =
          (top + below).append("/").append(tool.library()).append(major.empty() ? "" : ".").append(major);
      if (access(library.c_str(), F_OK) == 0) return toolkit_of_library(library, tool, major);
    }
  }
  return Error{ErrorCode::not_found, "no toolkit in " + directory + ": there is no " + tool.library() +
                                         ".N of CUDA 12 or later in it, or in lib64 or lib below it"};
}

Result<ToolkitFiles> find_any_toolkit(const Tool& tool) {
  for (const std::string& place :
       {environment_value("CUDA_HOME"), environment_value("CUDA_PATH"), environment_value("CONDA_PREFIX"),
        std::string("/usr/local/cuda"), std::string("/opt/cuda"), std::string(system_libraries),
        std::string("/usr/lib64")}) {
    if (place.empty()) continue;
    if (auto files = find_toolkit(place, tool)) return files;
  }
  return Error{ErrorCode::not_found, "no CUDA toolkit found. Set CUDA_HOME, or name the folder that holds " +
                                         tool.library() + ".N as the toolkit"};
}

}  // namespace kcache::core
