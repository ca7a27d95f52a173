#pragma once

#include <string>

#include "common/descriptor.hpp"
#include "common/result.hpp"

namespace kcache::core {

// An exclusive lock that ends with its owner, however that dies. The lock file is removed on
// release, and a leftover one does no harm.
class FileLock {
 public:
  // Does not wait. The error is `busy` if another process holds the lock.
  static Result<FileLock> acquire(const std::string& path);

  FileLock(FileLock&&) = default;
  FileLock& operator=(FileLock&&) = delete;
  ~FileLock();

 private:
  FileLock(std::string path, Descriptor file) : path_(std::move(path)), file_(std::move(file)) {}

  std::string path_;
  Descriptor file_;
};

}  // namespace kcache::core
