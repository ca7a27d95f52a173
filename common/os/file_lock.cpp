#include "common/os/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace kcache::core {

Result<FileLock> FileLock::acquire(const std::string& path) {
  for (;;) {
    Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    struct stat held {};
    if (!file || flock(file.get(), LOCK_EX | LOCK_NB) != 0 || fstat(file.get(), &held) != 0) {
      const int cause = errno;
      return system_failure("cannot lock " + path, cause,
                            cause == EWOULDBLOCK ? ErrorCode::busy : ErrorCode::io);
    }
    // The last holder may have removed the file between our open and our lock.
    struct stat named {};
    if (stat(path.c_str(), &named) == 0 && named.st_ino == held.st_ino)
      return FileLock(path, std::move(file));
  }
}

bool FileLock::is_held(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  return file && flock(file.get(), LOCK_SH | LOCK_NB) != 0;
}

FileLock::~FileLock() {
  if (file_) unlink(path_.c_str());
}

}  // namespace kcache::core
