#include <dirent.h>

#include <algorithm>
#include <memory>

#include "common/base/text.hpp"
#include "common/os/shared_library.hpp"
#include "common/tools/nvrtc/nvrtc_tool.hpp"

namespace kcache::core {
namespace {

constexpr std::string_view builtins_prefix = "libnvrtc-builtins.so.";
constexpr size_t max_builtins_name_bytes = 64;

bool is_builtins_name(std::string_view name) {
  if (!name.starts_with(builtins_prefix) || name.size() > max_builtins_name_bytes) return false;
  name.remove_prefix(builtins_prefix.size());
  const size_t dot = name.find('.');
  return dot != std::string_view::npos && all_digits(name.substr(0, dot)) && all_digits(name.substr(dot + 1));
}

std::vector<std::string> builtins_in(const std::string& folder, const std::string& major) {
  const std::string prefix = std::string(builtins_prefix).append(major).append(".");
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) return paths;
  while (const dirent* file = readdir(listing.get())) {
    const std::string_view name = file->d_name;
    if (name.starts_with(prefix) && is_builtins_name(name)) paths.push_back((folder + '/').append(name));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

// NVRTC loads a second library, its builtins, by a name such as "libnvrtc-builtins.so.13.0". They count as
// part of its toolkit, because an NVRTC that was moved can load the builtins of another.
class BuiltinsRules final : public CompanionRules {
 public:
  Result<std::vector<std::string>> in_folder(const std::string& folder,
                                             const std::string& major) const override {
    std::vector<std::string> paths = builtins_in(folder, major);
    if (!paths.empty()) return paths;
    return Error{ErrorCode::not_found, "the toolkit in " + folder + " has no " +
                                           std::string(builtins_prefix) + major + ".N beside its NVRTC"};
  }

  // The one that it needs is listed even if it is not there, as it may lie elsewhere on the search path.
  Result<std::vector<std::string>> of_loaded(const std::string& library,
                                             const std::string& folder) const override {
    int major = 0;
    int minor = 0;
    if (const auto opened = SharedLibrary::open({library})) opened->call(-1, "nvrtcVersion", &major, &minor);
    if (major < 12) {
      return Error::unsupported("CUDA " + std::to_string(major) +
                                " is not supported. kcache needs CUDA 12 or later");
    }
    // All builtins beside it are named, because a daemon that is given the folder names them all.
    std::vector<std::string> paths = builtins_in(folder, std::to_string(major));
    const std::string needed =
        folder + '/' + std::string(builtins_prefix) + std::to_string(major) + '.' + std::to_string(minor);
    if (std::count(paths.begin(), paths.end(), needed) == 0) paths.push_back(needed);
    return paths;
  }

  Result<> check_name(const std::string& name) const override {
    if (is_builtins_name(name)) return {};
    return Error{ErrorCode::unknown_toolkit, in_quotes(name) + " is not the name of NVRTC's builtins"};
  }
};

}  // namespace

const CompanionRules& nvrtc_builtins_rules() {
  static constexpr BuiltinsRules rules;
  return rules;
}

}  // namespace kcache::core
