#include "daemon/cluster/folder/shared_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/draft_file.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// So many digits of a name choose its folder, which keeps each folder small.
constexpr size_t folder_digits = 2;
constexpr size_t file_digits = 2 * Digest::size - folder_digits;
constexpr uint64_t block_bytes = 4 * kibibyte;
// After these times, a mark of swap() or a draft belongs to a node that has died.
constexpr time_t mark_life_seconds = 60;
constexpr time_t draft_life_seconds = 3600;

// Only a file system that says no has answered.
Error file_failure(const std::string& verb, const std::string& path) {
  const int cause = errno;
  const bool is_gone = cause == EIO || cause == ENOTCONN || cause == ETIMEDOUT || cause == ESHUTDOWN;
  return system_failure("cannot " + verb + " " + fs::path(path).parent_path().string(), cause,
                        is_gone ? ErrorCode::unreachable : ErrorCode::io);
}

// On NFS, a file that another node has just removed is stale.
bool is_missing() {
  return errno == ENOENT || errno == ESTALE;
}

// NFS remembers for up to a minute that a name was missing, unless its folder is opened.
Descriptor open_afresh(const fs::path& path) {
  Descriptor folder(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder && errno == ENOENT) {
    const Descriptor above(
        open(path.parent_path().parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    folder = Descriptor(open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  }
  if (!folder) return folder;
  return Descriptor(
      openat(folder.get(), path.filename().c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
}

struct FoundFile {
  std::string path;
  // This is empty for a draft or a mark.
  std::string name;
  uint64_t bytes = 0;
  timespec used = {};
};

// Returns the regular files at "kcache/PREFIX/KIND/DI/GEST[.SUFFIX]". It follows no link.
Result<std::vector<FoundFile>> files_below(const std::string& root, const BoundedCalls::Progress& progress) {
  constexpr int file_depth = 3;
  std::vector<FoundFile> files;
  std::error_code error;
  const fs::path top = root + "/kcache";
  if (!fs::is_directory(fs::symlink_status(top, error))) return files;
  fs::recursive_directory_iterator file(top, fs::directory_options::skip_permission_denied, error);
  for (; file != fs::recursive_directory_iterator(); file.increment(error)) {
    progress(0);
    if (file.depth() != file_depth) continue;
    file.disable_recursion_pending();
    const fs::path& path = file->path();
    const std::string digits = path.stem();
    struct stat status {};
    if (digits.size() != file_digits || !from_hex(digits)) continue;
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    std::string name = path.parent_path().string().substr(root.size() + 1) + digits;
    std::ranges::replace(name, '/', ':');
    files.push_back({path, path.has_extension() ? "" : name,
                     std::max(static_cast<uint64_t>(status.st_size), block_bytes), status.st_mtim});
  }
  if (error) return system_failure("cannot list " + top.string(), error.value());
  return files;
}

}  // namespace

std::string SharedFolder::path_of(const std::string& name) const {
  std::string path = name;
  std::ranges::replace(path, ':', '/');
  return root_ + "/" + path.insert(path.rfind('/') + 1 + folder_digits, "/");
}

Result<> SharedFolder::prepare(bool may_create) const {
  std::error_code error;
  if (may_create) fs::create_directories(root_, error);
  const Descriptor folder(error ? -1 : open(root_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) return {};
  const int cause = error ? error.value() : errno;
  return system_failure("cannot open the folder " + root_, cause, ErrorCode::unreachable);
}

Result<std::optional<ObjectStore::Object>> SharedFolder::read(const std::string& name,
                                                              const Progress& progress) const {
  using Object = std::optional<ObjectStore::Object>;
  const std::string path = path_of(name);
  const Descriptor file = open_afresh(path);
  if (!file && errno == ELOOP) return Object(std::in_place);
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) {
    if (is_missing()) return Object();
    return file_failure("read in", path);
  }
  const auto size = static_cast<uint64_t>(status.st_size);
  if (!S_ISREG(status.st_mode) || size > RemoteStore::largest_value) return Object(std::in_place);
  progress(size);
  std::string bytes(size, '\0');
  if (!read_exactly(file.get(), bytes.data(), size) && errno != 0) {
    if (is_missing()) return Object();
    return file_failure("read in", path);
  }
  // Every value that is swapped has a random nonce or a time near its start, and gets a new file.
  std::string version =
      Hasher().field("file", status.st_ino).field("start", bytes.substr(0, block_bytes)).finish().hex();
  return Object({std::move(bytes), std::move(version)});
}

// Returns the permissions for a file.
Result<mode_t> SharedFolder::make_folders_for(const std::string& path) const {
  struct stat root {};
  if (stat(root_.c_str(), &root) != 0) {
    const int cause = errno;
    return system_failure("cannot open the folder " + root_, cause, ErrorCode::unreachable);
  }
  const mode_t for_files = root.st_mode & DEFFILEMODE;
  if (access(fs::path(path).parent_path().c_str(), F_OK) == 0) return for_files;
  for (size_t end = path.find('/', root_.size() + 1); end != std::string::npos;
       end = path.find('/', end + 1)) {
    const std::string folder = path.substr(0, end);
    if (mkdir(folder.c_str(), ACCESSPERMS) == 0) {
      chmod(folder.c_str(), root.st_mode & (ACCESSPERMS | S_ISGID));
    } else if (errno != EEXIST) {
      return file_failure("write in", folder);
    }
  }
  return for_files;
}

// Nothing is flushed to the disk, since a file that a crash has damaged is only a miss.
Result<bool> SharedFolder::place(const std::string& path, std::string_view bytes, Placing placing) const {
  const auto mode = make_folders_for(path);
  if (!mode) return mode.error();
  DraftFile draft(path + ".", *mode);
  if (draft && write_all(draft.descriptor(), bytes)) {
    fchmod(draft.descriptor(), *mode);
    if (placing == Placing::replace ? draft.replace(path) : draft.create(path)) return true;
    if (errno == EEXIST) return false;
  }
  return file_failure("write in", path);
}

Result<> SharedFolder::write(const std::string& name, std::string_view bytes,
                             const Progress& progress) const {
  progress(bytes.size());
  if (const auto placed = place(path_of(name), bytes, Placing::replace); !placed) return placed.error();
  return {};
}

Result<bool> SharedFolder::look_for(const std::string& name, bool is_used) const {
  const std::string path = path_of(name);
  const Descriptor file = open_afresh(path);
  if (!file && (is_missing() || errno == ELOOP)) return false;
  if (!file || (is_used && futimens(file.get(), nullptr) != 0)) return file_failure("write in", path);
  return true;
}

Result<bool> SharedFolder::erase(const std::string& name) const {
  const std::string path = path_of(name);
  if (unlink(path.c_str()) == 0) return true;
  if (is_missing()) return false;
  return file_failure("remove files in", path);
}

// Only the node that has created a version's mark may change that version.
Result<bool> SharedFolder::swap(const std::string& name, const ObjectStore::Version& version,
                                const std::optional<std::string>& bytes, const Progress& progress) const {
  const std::string path = path_of(name);
  if (!version) return place(path, bytes.value_or(""), Placing::create);
  const std::string mark = path + ".v" + *version;
  if (const Descriptor made(open(mark.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR)); !made) {
    if (errno != EEXIST && !is_missing()) return file_failure("write in", path);
    struct stat status {};
    if (lstat(mark.c_str(), &status) == 0 && time(nullptr) - status.st_mtime > mark_life_seconds)
      unlink(mark.c_str());
    return false;
  }
  Result<bool> is_swapped = false;
  if (const auto object = read(name, progress); !object) {
    is_swapped = object.error();
  } else if (const auto& held = *object; held && held->version == *version) {
    is_swapped = bytes ? place(path, *bytes, Placing::replace) : erase(name);
  }
  unlink(mark.c_str());
  return is_swapped;
}

Result<RemoteStore::Names> SharedFolder::list(const std::string& prefix, const Progress& progress) const {
  const auto files = files_below(root_, progress);
  if (!files) return files.error();
  RemoteStore::Names names;
  for (const FoundFile& file : *files) {
    if (file.name.starts_with(prefix)) names.push_back(file.name);
  }
  return names;
}

Result<> SharedFolder::sweep(uint64_t limit, const Progress& progress) const {
  auto files = files_below(root_, progress);
  if (!files) return files.error();
  std::ranges::sort(*files, {},
                    [](const FoundFile& file) { return std::pair(file.used.tv_sec, file.used.tv_nsec); });
  const time_t oldest_draft = time(nullptr) - draft_life_seconds;
  uint64_t total = 0;
  for (const FoundFile& file : *files) total += file.bytes;
  const uint64_t wanted = total > limit ? limit - limit / 10 : limit;
  for (const FoundFile& file : *files) {
    const bool is_of_a_node =
        file.name.empty() || contains(file.name, ":lease:") || contains(file.name, ":offer:");
    if (is_of_a_node ? file.used.tv_sec >= oldest_draft : total <= wanted) continue;
    progress(0);
    if (unlink(file.path.c_str()) == 0 || is_missing()) total -= file.bytes;
  }
  return {};
}

}  // namespace kcache::core
