#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "common/probe.hpp"

namespace kcache::core {

// Whether a file with this signature, seen at `now_ns`, could change and keep the signature.
// `file_system` is the f_type of statfs().
bool is_unsettled(const FileSignature& signature, uint64_t file_system, uint64_t now_ns);

// Whether the file may lie in an image such as SquashFS. An image brings its own inodes and times, so another
// that is mounted in its place can repeat all of a signature but the mount.
bool may_be_in_image(const FileSignature& signature, uint64_t file_system);

// The f_type of statfs(), or zero.
uint64_t file_system_of(const std::string& path);

// Whether the path lies on a mount with the flag noexec, from which no library can be loaded.
bool forbids_execution(const std::string& path);

// All zeros unless it is a regular file.
FileSignature signature_of(const std::string& path);

// Looks at files as the calling process. It opens regular files only, so a FIFO cannot hang it.
//
// It remembers which directories are missing and what each mount is, so make a new one for each
// question. Every path must be followed by a NUL.
class FileObserver {
 public:
  explicit FileObserver(uint64_t max_file_bytes = UINT64_MAX);

  // Hashes a regular file if `want_digest` is set or the file is unsettled.
  Observation observe(std::string_view path, bool want_digest);

  FileAnswer read(std::string_view path);

 private:
  Observation look(std::string_view path);
  bool unsettled(const char* path, const FileSignature& signature);
  size_t absent_prefix(std::string_view path);
  template <typename Consume>
  Observation open_and(const char* path, Consume consume);

  uint64_t max_file_bytes_;
  uint64_t now_ns_;
  // Why the last `unknown` came about.
  int error_number_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> file_system_of_device_;
  // Half of a heavy kernel's probes lie below a few directories that do not exist. Each ends in a slash.
  std::vector<std::string> absent_directories_;
  std::unordered_set<std::string> present_directories_;
};

// Such as "NFS". Empty if the path is on a local file system.
std::string network_file_system(const std::string& path);

}  // namespace kcache::core
