#include "client/process/process_context.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <random>

#include "common/base/text.hpp"
#include "common/os/separated_list.hpp"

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
  // NVRTC reads $PWD even in a set-user-ID program, so this does too.
  const char* variable = std::getenv("PWD");
  const std::string pwd = variable != nullptr ? variable : "";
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

std::optional<Error> disabled_bypass() {
  if (!is_switched_on("KCACHE_DISABLE")) return std::nullopt;
  return Error{ErrorCode::disabled, "KCACHE_DISABLE is set"};
}

std::optional<Error> environment_bypass(const Tool& tool) {
  if (auto disabled = disabled_bypass()) return disabled;
  for (const char* name : tool.info().variables) {
    if (std::getenv(name) != nullptr)
      return Error::unsupported(std::string(name) + " is set, which the compiler reads");
  }
  return std::nullopt;
}

std::string new_refresh_name() {
  std::random_device random;
  return std::to_string(random()) + "-" + std::to_string(random());
}

std::vector<std::string> search_path() {
  std::vector<std::string> folders = split_at(environment_value("PATH"), ":");
  std::ranges::replace(folders, std::string(), std::string("."));
  return folders;
}

std::optional<std::string> find_on_path(const std::string& program) {
  for (std::string& path : search_path()) {
    path.append("/").append(program);
    struct stat status {};
    if (stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(path.c_str(), X_OK) == 0)
      return path;
  }
  return std::nullopt;
}

bool is_temporary_name(const std::string& name) {
  const size_t slash = name.rfind('/');
  if (slash == std::string::npos) return false;
  // Python's tempfile and the command mktemp make names of "tmp" and at least eight more characters.
  constexpr size_t min_stem_length = 3 + 8;
  const std::string file = file_name(name);
  // A dot directly after "tmp" belongs to the stem, as in mktemp's "tmp.XXXXXXXXXX".
  const size_t stem_length = std::min(file.find('.', sizeof "tmp." - 1), file.size());
  if (file.starts_with("tmp") && stem_length >= min_stem_length) return true;
  // mkstemp() makes a file that only its owner can read. Programs often remove it at once.
  struct stat status {};
  if (stat(name.c_str(), &status) == 0) {
    constexpr time_t ten_minutes = 600;
    return (status.st_mode & ALLPERMS) == (S_IRUSR | S_IWUSR) &&
           time(nullptr) - status.st_mtime < ten_minutes;
  }
  const std::string folder = name.substr(0, slash);
  return folder == "/tmp" || folder == environment_value("TMPDIR");
}

bool is_switched_on(const char* variable) {
  const std::string value = lower_case(environment_value(variable));
  return !(value.empty() || value == "0" || value == "false" || value == "no" || value == "off");
}

}  // namespace kcache::core
