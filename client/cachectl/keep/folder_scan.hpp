#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// A file that is restored has this name, with some digits, until it is whole.
inline constexpr const char* restoring_prefix = ".kcache-restoring-";

// What lstat() says of a file. If it is the same twice, the file has not changed.
struct FileStamp {
  static std::optional<FileStamp> of(const std::string& path);
  bool operator==(const FileStamp&) const = default;

  uint32_t mode = 0;
  // These are zero for a folder, which does not change with its files.
  uint64_t size = 0;
  int64_t modified_ns = 0;
  int64_t changed_ns = 0;
};

// Each pattern is a glob. One with a slash is matched against the whole path in the folder, and any other
// against each name. Locks and temporary files are always excluded.
bool is_excluded(const std::string& path, const std::vector<std::string>& patterns);

// Has the regular files, folders and links below a folder, by their paths in it.
using FolderScan = std::map<std::string, FileStamp>;

// Follows no link. A folder that does not exist is empty. It fails if a part cannot be read, because the
// files there would seem deleted.
Result<FolderScan> scan_folder(const std::string& folder, const std::vector<std::string>& excluded);

}  // namespace kcache::core
