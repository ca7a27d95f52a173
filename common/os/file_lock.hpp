#pragma once

#include <string>

#include "common/base/result.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {

// Holds an exclusive lock on a file. The lock ends when this is destroyed, or when the process dies in any
// way. The lock file is removed on release, and a leftover one does no harm.
class FileLock {
 public:
  // Takes the lock without waiting. The error is `busy` if another process holds it.
  static Result<FileLock> acquire(const std::string& path);
  // Returns whether another process has the lock. If none has, an acquire() at this very moment may fail.
  static bool is_held(const std::string& path);

  FileLock(FileLock&&) = default;
  FileLock& operator=(FileLock&&) = delete;
  ~FileLock();

 private:
  FileLock(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  std::string path_;
  Descriptor file_;
};

}  // namespace kcache::core
