#include "common/os/draft_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "common/base/digest.hpp"

namespace kcache::core {

// mkostemp() would not take a mode, and the umask cannot be read safely beside other threads.
DraftFile::DraftFile(const std::string& prefix, mode_t mode) {
  char random[6];
  if (getentropy(random, sizeof random) != 0) return;
  std::string path = prefix + to_hex({random, sizeof random});
  file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (file_) path_ = std::move(path);
}

DraftFile::~DraftFile() {
  const int saved = errno;
  if (!path_.empty()) unlink(path_.c_str());
  errno = saved;
}

// A network file system may report a failed write only when the file is closed.
bool DraftFile::replace(const std::string& path) {
  if (close(file_.release()) != 0 || std::rename(path_.c_str(), path.c_str()) != 0) return false;
  path_.clear();
  return true;
}

bool DraftFile::create(const std::string& path) {
  return close(file_.release()) == 0 && link(path_.c_str(), path.c_str()) == 0;
}

Result<> replace_file(const std::string& path, std::string_view content) {
  DraftFile draft(path + ".", 0666);
  if (draft && write_all(draft.descriptor(), content) && draft.replace(path)) return {};
  const int cause = errno;
  return system_failure("cannot write " + path, cause);
}

}  // namespace kcache::core
