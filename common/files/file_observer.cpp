#include "common/files/file_observer.hpp"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>

#include "common/os/descriptor.hpp"
#include "common/os/linux_interfaces.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t second_ns = 1'000'000'000;
constexpr uint64_t start_of_2001_ns = 978'307'200 * second_ns;

constexpr uint32_t erofs_magic = 0xe0f5e1e2;
constexpr uint32_t xfs_magic = 0x58465342;
constexpr uint32_t zfs_magic = 0x2fc12fc1;
constexpr uint32_t fuse_magic = 0x65735546;

// Any other file system with whole-second times is taken for a network or FUSE mount.
constexpr uint64_t local_file_systems[] = {
    EXT4_SUPER_MAGIC,      xfs_magic,      BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
    OVERLAYFS_SUPER_MAGIC, SQUASHFS_MAGIC, erofs_magic,       zfs_magic};

// On these, content can change while the times stay. On the first three, writing through a mapping updates no
// time. The other two generate their content when it is read.
constexpr uint64_t unreliable_time_file_systems[] = {TMPFS_MAGIC, RAMFS_MAGIC, HUGETLBFS_MAGIC,
                                                     PROC_SUPER_MAGIC, SYSFS_MAGIC};

constexpr uint64_t image_file_systems[] = {SQUASHFS_MAGIC,  erofs_magic,  ISOFS_SUPER_MAGIC,
                                           UDF_SUPER_MAGIC, CRAMFS_MAGIC, fuse_magic};

// Unique mount ids are never reused, and are larger than all ids that are.
constexpr uint64_t first_unique_mount_id = uint64_t{1} << 31;

template <size_t size>
bool is_among(uint64_t file_system, const uint64_t (&list)[size]) {
  return std::find(list, list + size, file_system) != list + size;
}

uint64_t nanoseconds(const statx_timestamp& time) {
  return static_cast<uint64_t>(time.tv_sec) * second_ns + time.tv_nsec;
}

Observation describe(int directory, const char* path, int flags) {
  struct statx status {};
  // A network file system would answer from its cache, while the compiler's open() asks the server.
  flags |= AT_STATX_FORCE_SYNC;
  while (statx(directory, path, flags, STATX_BASIC_STATS | ask_mount_id | ask_unique_mount_id, &status) !=
         0) {
    if (errno != EINTR) return {kind_of_errno(errno), {}, {}};
  }
  if (S_ISDIR(status.stx_mode)) return {FileKind::directory, {}, {}};
  if (!S_ISREG(status.stx_mode)) return {FileKind::special, {}, {}};
  FileSignature signature;
  const bool has_mount_id = (status.stx_mask & (ask_mount_id | ask_unique_mount_id)) != 0;
  if (has_mount_id) signature.mount = mount_id_in(status);
  signature.device = uint64_t{status.stx_dev_major} << 32 | status.stx_dev_minor;
  signature.inode = status.stx_ino;
  signature.size = status.stx_size;
  signature.mtime_ns = nanoseconds(status.stx_mtime);
  signature.ctime_ns = nanoseconds(status.stx_ctime);
  return {FileKind::regular, signature, {}};
}

// Hashes a file without holding all of it in memory. Returns false if a read fails or the file does not have
// this size.
bool hash_in_pieces(int file, uint64_t size, Digest& digest) {
  Hasher hasher;
  hasher.begin_field(content_tag, size);
  constexpr uint64_t max_piece_bytes = 1 << 18;
  std::string piece(std::min(size + 1, max_piece_bytes), '\0');
  for (uint64_t left = size; left > 0;) {
    const size_t count = std::min<uint64_t>(left, piece.size());
    if (!read_exactly(file, piece.data(), count)) return false;
    hasher.append({piece.data(), count});
    left -= count;
  }
  digest = hasher.finish();
  return read(file, piece.data(), 1) == 0;
}

bool read_whole(int file, uint64_t size, std::string& content) {
  content.resize(size + 1);
  const ssize_t count = read(file, content.data(), content.size());
  content.resize(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  // Files of /proc claim to be empty, and any file can grow or shrink while it is read.
  if (size > 0 && content.size() == size) return true;
  return read_to_end(file, content);
}

std::string utc_offset() {
  // Like the compiler's ctime(), this notices a TZ that the program has changed.
  tzset();
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  return std::to_string(parts.tm_gmtoff);
}

// A write through a shared mapping changes a file's times only if the page is clean. This makes all of them
// clean. Unlike fdatasync() it does not flush the disk's cache, and so costs nothing for a clean file.
// Returns false if the file may be in memory only, where pages stay dirty.
bool write_back(int file, const FileSignature& signature, uint64_t file_system) {
  if (file_system != OVERLAYFS_SUPER_MAGIC) {
    sync_file_range(file, 0, 0,
                    SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    return true;
  }
  // An overlay has no pages of its own. It passes only FIEMAP and fdatasync() on to the file below it, and
  // some file systems lack the first.
  fiemap extents{};
  extents.fm_length = 1;
  extents.fm_flags = FIEMAP_FLAG_SYNC;
  if (ioctl(file, FS_IOC_FIEMAP, &extents) == 0) return true;
  fdatasync(file);
  // The overlay does not name that file system. Unlike tmpfs, SquashFS has times in whole seconds, and ZFS
  // has blocks that are larger than a page.
  struct statfs upper {};
  return signature.ctime_ns % second_ns == 0 || (fstatfs(file, &upper) == 0 && upper.f_bsize > getpagesize());
}

}  // namespace

bool is_unsettled(const FileSignature& signature, uint64_t file_system, uint64_t now_ns) {
  const bool changed_recently = signature.ctime_ns + 2 * second_ns > now_ns;
  const bool has_implausible_time = signature.ctime_ns < start_of_2001_ns;
  if (changed_recently || has_implausible_time) return true;
  if (is_among(file_system, unreliable_time_file_systems)) return true;
  if (signature.mount < first_unique_mount_id && may_be_in_image(signature, file_system)) return true;
  return signature.ctime_ns % second_ns == 0 && !is_among(file_system, local_file_systems);
}

bool may_be_in_image(const FileSignature& signature, uint64_t file_system) {
  // The kernel gives a file a ctime in nanoseconds. Tools that fill an ext4 image give it whole seconds.
  if (is_among(file_system, image_file_systems) || signature.ctime_ns % second_ns == 0) return true;
  // An overlay does not tell which file system lies below it. Image formats keep one time for both mtime and
  // ctime.
  return file_system == OVERLAYFS_SUPER_MAGIC && signature.ctime_ns == signature.mtime_ns;
}

uint64_t file_system_of(const std::string& path) {
  struct statfs status {};
  statfs(path.c_str(), &status);
  return static_cast<uint32_t>(status.f_type);
}

bool forbids_execution(const std::string& path) {
  struct statvfs status {};
  return statvfs(path.c_str(), &status) == 0 && (status.f_flag & ST_NOEXEC) != 0;
}

FileSignature signature_of(const std::string& path) {
  return describe(AT_FDCWD, path.c_str(), 0).signature;
}

FileObserver::FileObserver(uint64_t max_file_bytes)
    : max_file_bytes_(max_file_bytes),
      now_ns_(std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count()) {}

Observation FileObserver::observe(std::string_view path, bool want_digest) {
  if (path == utc_offset_path) return {FileKind::unsettled, {}, content_digest(utc_offset())};
  for (const std::string& directory : absent_directories_) {
    if (path.starts_with(directory)) return {FileKind::absent, {}, {}};
  }
  const Observation seen = stat_path(path);
  if (seen.kind == FileKind::absent && absent_directories_.size() < max_absent_directories) {
    if (const size_t length = absent_prefix(path))
      absent_directories_.emplace_back(path.substr(0, length + 1));
  }
  if (seen.kind != FileKind::regular) return seen;
  if (!want_digest && !unsettled(path.data(), seen.signature)) return seen;
  return open_and_consume(path.data(), [](int file, Observation& opened) {
    if (hash_in_pieces(file, opened.signature.size, opened.digest)) return true;
    std::string content;
    if (lseek(file, 0, SEEK_SET) != 0 || !read_to_end(file, content)) return false;
    opened.digest = content_digest(content);
    return true;
  });
}

FileAnswer FileObserver::read(std::string_view path) {
  if (path == utc_offset_path) return {FileKind::unsettled, {}, utc_offset(), 0, ""};
  FileAnswer answer;
  Observation seen = stat_path(path);
  if (seen.kind == FileKind::regular) {
    seen = open_and_consume(path.data(), [&](int file, const Observation& opened) {
      return read_whole(file, opened.signature.size, answer.content);
    });
  }
  answer.kind = seen.kind;
  answer.signature = seen.signature;
  if (!is_regular(seen.kind)) answer.content.clear();
  if (seen.kind == FileKind::absent) answer.absent_prefix = absent_prefix(path);
  if (seen.kind == FileKind::unknown) {
    answer.error = system_failure("cannot read " + std::string(path), error_number_).message;
  }
  return answer;
}

Observation FileObserver::stat_path(std::string_view path) {
  const Observation seen = describe(AT_FDCWD, path.data(), 0);
  error_number_ = errno;
  if (seen.signature.size > max_file_bytes_) return {FileKind::too_large, {}, {}};
  return seen;
}

bool FileObserver::unsettled(const char* path, const FileSignature& signature) {
  const std::optional<uint64_t> file_system = file_system_at(path, signature.device);
  return !file_system || is_unsettled(signature, *file_system, now_ns_);
}

std::optional<uint64_t> FileObserver::file_system_at(const char* path, uint64_t device) {
  for (const auto& [known, file_system] : file_system_of_device_) {
    if (known == device) return file_system;
  }
  struct statfs status {};
  if (statfs(path, &status) != 0) return std::nullopt;
  return file_system_of_device_.emplace_back(device, static_cast<uint32_t>(status.f_type)).second;
}

// Returns the length of the shortest directory of an absent path that is absent too, or zero if there is
// none.
size_t FileObserver::absent_prefix(std::string_view path) {
  size_t shortest = 0;
  for (size_t slash = path.rfind('/'); slash != std::string_view::npos && slash > 0;
       slash = path.rfind('/', slash - 1)) {
    std::string directory(path.substr(0, slash));
    if (present_directories_.contains(directory)) break;
    if (describe(AT_FDCWD, directory.c_str(), 0).kind != FileKind::absent) {
      present_directories_.insert(std::move(directory));
      break;
    }
    shortest = slash;
  }
  return shortest;
}

// Opens a regular file and passes it to `consume`. The signature is taken from the open file before and after
// that, so that it belongs to the bytes that were read.
template <typename Consume>
Observation FileObserver::open_and_consume(const char* path, Consume consume) {
  const Descriptor file(TEMP_FAILURE_RETRY(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)));
  Observation seen =
      file ? describe(file.get(), "", AT_EMPTY_PATH) : Observation{kind_of_errno(errno), {}, {}};
  error_number_ = errno;
  if (seen.kind != FileKind::regular) return seen;
  if (seen.signature.size > max_file_bytes_) return {FileKind::too_large, {}, {}};
  const bool is_settled =
      !unsettled(path, seen.signature) &&
      write_back(file.get(), seen.signature, file_system_at(path, seen.signature.device).value_or(0));
  if (!consume(file.get(), seen)) {
    error_number_ = errno;
    return {};
  }
  const bool changed = describe(file.get(), "", AT_EMPTY_PATH).signature != seen.signature;
  seen.kind = is_settled && !changed ? FileKind::hashed : FileKind::unsettled;
  return seen;
}

std::string network_file_system(const std::string& path) {
  constexpr std::pair<uint32_t, const char*> known[] = {
      {NFS_SUPER_MAGIC, "NFS"}, {0xff534d42, "CIFS"},   {0xfe534d42, "SMB"},  {0x0bd00bd0, "Lustre"},
      {0x47504653, "GPFS"},     {0x19830326, "BeeGFS"}, {0x00c36400, "Ceph"}, {AFS_FS_MAGIC, "AFS"},
      {V9FS_MAGIC, "9P"},       {fuse_magic, "FUSE"}};
  const uint64_t file_system = file_system_of(path);
  for (const auto& [magic, name] : known) {
    if (magic == file_system) return name;
  }
  return "";
}

}  // namespace kcache::core
