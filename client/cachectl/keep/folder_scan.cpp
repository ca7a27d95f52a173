#include "client/cachectl/keep/folder_scan.hpp"

#include <fnmatch.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "common/base/text.hpp"
#include "common/files/store_format.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

// A program would wait for ever for a lock that was restored. The last pattern is vLLM's note on which GPUs
// of one machine can reach each other.
constexpr const char* never_kept[] = {
    "lock",       "locks",        "*[._-]lock", "*.locks",
    "*.lockfile", "*.pid",        "tmp",        "tmp[.-]*",
    "*.tmp",      "*.tmp[._-]*",  "*.temp",     "*.part",
    "*.partial",  "*.incomplete", ".nfs*",      "gpu_p2p_access_cache_for_*.json"};

// Python's tempfile adds eight characters to "tmp", and perhaps a suffix.
bool is_from_tempfile(std::string_view name) {
  return name.starts_with("tmp") &&
         name.substr(0, name.find('.')).size() == std::string_view("tmp").size() + 8;
}

bool is_excluded_name(const std::string& name, const std::vector<std::string>& patterns) {
  const std::string lower = lower_case(name);
  const auto matches = [](const char* glob, const std::string& text) {
    return fnmatch(glob, text.c_str(), 0) == 0;
  };
  return name.starts_with(restoring_prefix) || is_from_tempfile(name) ||
         std::ranges::any_of(never_kept, [&](const char* glob) { return matches(glob, lower); }) ||
         std::ranges::any_of(patterns, [&](const std::string& glob) { return matches(glob.c_str(), name); });
}

// Looks only at the last name, and at the path as a whole.
bool is_itself_excluded(const std::string& path, const std::vector<std::string>& patterns) {
  return is_excluded_name(file_name(path), patterns) || std::ranges::any_of(patterns, [&](std::string glob) {
           if (!contains(glob, "/")) return false;
           if (glob.ends_with('/')) glob.pop_back();
           return fnmatch(glob.c_str(), path.c_str(), 0) == 0;
         });
}

// Someone who keeps ~/.cache would otherwise have the store saved into itself.
bool is_store(const std::string& folder) {
  const auto stamp = FileStamp::of(folder + store_format_file);
  if (!stamp || !S_ISREG(stamp->mode)) return false;
  const auto format = read_file(folder + store_format_file);
  return format && store_format_in(*format) != 0;
}

int64_t nanoseconds(const timespec& time) {
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

std::optional<FileStamp> FileStamp::of(const std::string& path) {
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return std::nullopt;
  const uint32_t mode = status.st_mode & (S_IFMT | ACCESSPERMS);
  if (S_ISDIR(mode)) return FileStamp{mode};
  return FileStamp{mode, static_cast<uint64_t>(status.st_size), nanoseconds(status.st_mtim),
                   nanoseconds(status.st_ctim)};
}

bool is_excluded(const std::string& path, const std::vector<std::string>& patterns) {
  for (size_t end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
    if (is_itself_excluded(path.substr(0, end), patterns)) return true;
  }
  return is_itself_excluded(path, patterns);
}

Result<FolderScan> scan_folder(const std::string& folder, const std::vector<std::string>& excluded) {
  FolderScan scan;
  const std::string top = folder + "/";
  std::vector<std::string> unread{""};
  while (!unread.empty()) {
    const std::string below = std::move(unread.back());
    unread.pop_back();
    if (is_store(top + below)) continue;
    std::error_code error;
    for (std::filesystem::directory_iterator next(top + below, error), end; next != end;
         next.increment(error)) {
      const std::string path = below + next->path().filename().string();
      if (is_itself_excluded(path, excluded)) continue;
      const auto stamp = FileStamp::of(top + path);
      if (!stamp && errno != ENOENT)
        return system_failure(std::string("cannot read ").append(top + path), errno);
      if (!stamp || !(S_ISREG(stamp->mode) || S_ISDIR(stamp->mode) || S_ISLNK(stamp->mode))) continue;
      scan[path] = *stamp;
      if (S_ISDIR(stamp->mode)) unread.push_back(path + "/");
    }
    if (error && error != std::errc::no_such_file_or_directory)
      return system_failure(std::string("cannot read ").append(top + below), error.value());
  }
  return scan;
}

}  // namespace kcache::core
