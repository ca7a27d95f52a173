#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "common/os/descriptor.hpp"

namespace kcache::core {

// A file that gets its real name only when it is whole, so that nobody reads half of it. It is removed if it
// never gets one. On failure, each call gives false with errno set.
class DraftFile {
 public:
  // The draft's path is `prefix` and some random digits. It must be on the file system of the real name.
  DraftFile(const std::string& prefix, mode_t mode);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  explicit operator bool() const { return static_cast<bool>(file_); }
  int descriptor() const { return file_.get(); }
  const std::string& path() const { return path_; }

  // Takes the place of any file at `path`.
  bool replace(const std::string& path);
  // Fails with EEXIST if there is a file at `path`.
  bool create(const std::string& path);

 private:
  std::string path_;
  Descriptor file_;
};

// This is write_file() by way of a draft, so a failure leaves the file as it was.
Result<> replace_file(const std::string& path, std::string_view content);

}  // namespace kcache::core
