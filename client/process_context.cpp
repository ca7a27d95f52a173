#include "client/process_context.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>

#include "common/text.hpp"

namespace kcache::core {
namespace {

bool is_same_directory(const char* one, const char* other) {
  struct stat first {};
  struct stat second {};
  return stat(one, &first) == 0 && stat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace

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
  if (is_switched_on("KCACHE_DISABLE")) return Error{ErrorCode::disabled, "KCACHE_DISABLE is set"};
  for (const char* name : {"NVRTCWIZ", "NV_NVVM_VERSION", "LLVM_OVERRIDE_PRODUCER"}) {
    if (std::getenv(name) != nullptr)
      return Error{ErrorCode::unsupported, std::string(name) + " is set, which NVRTC reads"};
  }
  return std::nullopt;
}

bool is_switched_on(const char* variable) {
  const std::string value = lower_case(environment_value(variable));
  return !(value.empty() || value == "0" || value == "false" || value == "no" || value == "off");
}

}  // namespace kcache::core
