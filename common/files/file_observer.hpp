#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/files/probe.hpp"

namespace kcache::core {

// A FileObserver finds a file at this path, which has the seconds by which this process's time zone is ahead
// of UTC.
inline constexpr std::string_view utc_offset_path = "/.kcache-utc-offset";

// Returns whether a file is unsettled, which means that it could change after `now_ns` and keep this
// signature. `file_system` is the f_type of statfs().
bool is_unsettled(const FileSignature& signature, uint64_t file_system, uint64_t now_ns);

// Returns whether the file may lie in an image such as SquashFS. An image brings its own inodes and times, so
// another image that is mounted in its place can repeat every part of a signature except the mount.
bool may_be_in_image(const FileSignature& signature, uint64_t file_system);

// Returns the f_type of statfs(), or zero if that call fails.
uint64_t file_system_of(const std::string& path);

// Returns whether the path lies on a mount with the flag noexec, from which no library can be loaded.
bool forbids_execution(const std::string& path);

// Returns all zeros unless the path names a regular file.
FileSignature signature_of(const std::string& path);

// Looks at files with the permissions of the calling process. It opens regular files only, so a FIFO cannot
// hang it.
//
// It remembers which directories are missing and which file system each device has, so make a new one for
// each question from the daemon. Every path must be followed by a NUL.
class FileObserver {
 public:
  explicit FileObserver(uint64_t max_file_bytes = UINT64_MAX);

  // Hashes a regular file if `want_digest` is set or the file is unsettled.
  Observation observe(std::string_view path, bool want_digest);

  FileAnswer read(std::string_view path);

 private:
  Observation stat_path(std::string_view path);
  bool unsettled(const char* path, const FileSignature& signature);
  std::optional<uint64_t> file_system_at(const char* path, uint64_t device);
  size_t absent_prefix(std::string_view path);
  template <typename Consume>
  Observation open_and_consume(const char* path, Consume consume);

  uint64_t max_file_bytes_;
  uint64_t now_ns_;
  // This is the errno behind the last result of kind `unknown`.
  int error_number_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> file_system_of_device_;
  // These are remembered because half of a large kernel's probes lie below a few directories that do not
  // exist. Each ends in a slash.
  std::vector<std::string> absent_directories_;
  std::unordered_set<std::string> present_directories_;
};

// Returns a name such as "NFS", or an empty string if the path is on a local file system.
std::string network_file_system(const std::string& path);

}  // namespace kcache::core
