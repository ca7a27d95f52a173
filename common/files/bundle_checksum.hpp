#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <string>

#include "common/base/digest.hpp"

namespace kcache::core {

// Returns the checksum with which a bundle of any format ends, or an empty string if that cannot be read. The
// daemon and cachectl may see different files at one path, and compare them by this.
inline std::string bundle_checksum(int file) {
  constexpr off_t size = Digest::size;
  std::string checksum(size, '\0');
  struct stat status {};
  if (fstat(file, &status) != 0 || pread(file, checksum.data(), size, status.st_size - size) != size)
    return "";
  return checksum;
}

}  // namespace kcache::core
