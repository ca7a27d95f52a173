#include "common/toolkit_files.hpp"

#include <algorithm>
#include <filesystem>

#include "common/text.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

#if defined(__aarch64__)
constexpr const char* system_libraries = "/usr/lib/aarch64-linux-gnu";
constexpr const char* target_libraries = "targets/sbsa-linux/lib";
#else
constexpr const char* system_libraries = "/usr/lib/x86_64-linux-gnu";
constexpr const char* target_libraries = "targets/x86_64-linux/lib";
#endif

// The numbers N, in rising order, for which the directory has a file called <prefix>N.
std::vector<std::string> numbered_files(const fs::path& directory, const std::string& prefix) {
  std::vector<std::string> numbers;
  std::error_code error;
  for (fs::directory_iterator file(directory, error), end; !error && file != end; file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.starts_with(prefix) && all_digits(name.substr(prefix.size())))
      numbers.push_back(name.substr(prefix.size()));
  }
  std::sort(numbers.begin(), numbers.end());
  return numbers;
}

}  // namespace

std::string nvrtc_major(const std::string& file_name) {
  constexpr std::string_view prefix = "libnvrtc.so.";
  if (!file_name.starts_with(prefix)) return "";
  const std::string major =
      file_name.substr(prefix.size(), file_name.find('.', prefix.size()) - prefix.size());
  return all_digits(major) ? major : "";
}

Result<ToolkitFiles> toolkit_of_library(const std::string& nvrtc) {
  std::error_code error;
  const fs::path library = fs::absolute(nvrtc, error);
  ToolkitFiles files{library.parent_path(), {library}};
  const std::string builtins = "libnvrtc-builtins.so." + nvrtc_major(library.filename()) + ".";
  for (const std::string& minor : numbered_files(files.directory, builtins)) {
    files.libraries.push_back(library.parent_path() / (builtins + minor));
  }
  if (files.libraries.size() > 1) return files;
  return Error{ErrorCode::not_found,
               "the toolkit in " + files.directory + " has no " + builtins + "N beside its NVRTC"};
}

Result<ToolkitFiles> find_toolkit(const std::string& directory) {
  for (const char* below : {"", "lib64", "lib", target_libraries}) {
    const fs::path candidate = fs::path(directory) / below;
    const std::vector<std::string> majors = numbered_files(candidate, "libnvrtc.so.");
    if (!majors.empty()) return toolkit_of_library(candidate / ("libnvrtc.so." + majors.back()));
  }
  return Error{ErrorCode::not_found, "no toolkit in " + directory +
                                         ": there is no libnvrtc.so.N in it, or in lib64 or lib below it"};
}

Result<ToolkitFiles> find_any_toolkit() {
  const std::string conda = environment_value("CONDA_PREFIX");
  for (const std::string& place :
       {environment_value("CUDA_HOME"), environment_value("CUDA_PATH"), conda, std::string("/usr/local/cuda"),
        std::string("/opt/cuda"), std::string(system_libraries), std::string("/usr/lib64")}) {
    if (place.empty()) continue;
    if (auto files = find_toolkit(place)) return files;
  }
  return Error{
      ErrorCode::not_found,
      "no CUDA toolkit found. Set CUDA_HOME, or pass --toolkit with the folder that holds libnvrtc.so.N"};
}

}  // namespace kcache::core
