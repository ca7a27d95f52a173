#pragma once

#include <string>
#include <utility>

#include "common/base/result.hpp"

namespace kcache::core {

// Owns a new private folder in $TMPDIR, or else in /tmp, and removes it with all that is in it. It has one
// owner at a time.
class TemporaryFolder {
 public:
  static Result<TemporaryFolder> make();
  TemporaryFolder(TemporaryFolder&& other) noexcept : path_(std::exchange(other.path_, "")) {}
  TemporaryFolder& operator=(TemporaryFolder&&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }
  // Leaves the folder's removal to another process.
  void release() { path_.clear(); }

 private:
  explicit TemporaryFolder(std::string path) : path_(std::move(path)) {}

  std::string path_;
};

}  // namespace kcache::core
