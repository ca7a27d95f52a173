#include "client/cachectl/daemons/store_folders.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <vector>

#include "client/cachectl/output/report.hpp"
#include "common/files/file_observer.hpp"
#include "common/files/store_format.hpp"
#include "common/os/file_lock.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days unused_store_life(30);
// A daemon's start waits for the removal, so the rest are left for the next start.
constexpr size_t max_removed_stores = 16;

// These are the parts of a personal store, apart from its locks. The two by which a store is recognised come
// last, so that a removal which is interrupted can be finished later.
constexpr const char* store_parts[] = {"toolkits",     "rocksdb.damaged", "rocksdb", store_socket_folder_name,
                                       store_log_name, "FORMAT"};

// A file system that is not in this list may be one that other machines mount too.
bool is_on_local_disk(const fs::path& folder) {
  constexpr uint32_t xfs = 0x58465342;
  constexpr uint32_t zfs = 0x2fc12fc1;
  constexpr uint32_t bcachefs = 0xca451a4e;
  constexpr uint64_t local[] = {EXT4_SUPER_MAGIC,      xfs,        BTRFS_SUPER_MAGIC,
                                F2FS_SUPER_MAGIC,      zfs,        bcachefs,
                                OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC};
  return std::ranges::count(local, file_system_of(folder)) > 0;
}

// Containers that run as different users may mount one folder, so each user has a link.
fs::path default_link_in(const fs::path& folder) {
  return folder / (".default-" + std::to_string(geteuid()));
}

bool belongs_to_another_user(const fs::path& path) {
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && status.st_uid != geteuid();
}

// The link holds only a name, because containers may mount the folder at different paths. Other users may be
// able to write in the folder, and must not choose the store that this user's code comes from.
std::optional<fs::path> default_store_in(const fs::path& folder) {
  std::error_code error;
  const fs::path name = fs::read_symlink(default_link_in(folder), error);
  if (error || name != name.filename() || name == "." || name == "..") return std::nullopt;
  if (belongs_to_another_user(default_link_in(folder)) || belongs_to_another_user(folder / name))
    return std::nullopt;
  return folder / name;
}

// Returns whether the path is neither a link nor a mount, and belongs to this user.
bool is_own_and_in_place(const fs::path& path) {
  struct stat own {};
  struct stat parent {};
  return lstat(path.c_str(), &own) == 0 && stat(path.parent_path().c_str(), &parent) == 0 &&
         !S_ISLNK(own.st_mode) && own.st_uid == geteuid() && own.st_dev == parent.st_dev;
}

// Only a personal daemon has a log in its store. A store of a later release is left to that release.
bool is_personal_store(const fs::path& store) {
  std::error_code error;
  const std::string format_file = store.string() + store_format_file;
  if (!is_own_and_in_place(store) || !fs::is_regular_file(store / store_log_name, error) ||
      !fs::is_regular_file(format_file, error))
    return false;
  const auto text = read_file(format_file);
  const int format = text ? store_format_in(*text) : 0;
  return format > 0 && format <= store_format;
}

std::vector<fs::path> paths_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    paths.push_back(entry->path());
  return paths;
}

// A daemon changes the store's own folder when it starts and stops, and the database's files while it serves.
fs::file_time_type last_use_of(const fs::path& store) {
  std::vector<fs::path> paths = paths_in(store / "rocksdb");
  paths.insert(paths.end(), {store, store / store_log_name});
  auto last = fs::file_time_type::min();
  std::error_code error;
  for (const fs::path& path : paths) last = std::max(last, fs::last_write_time(path, error));
  return last;
}

// This asks about RocksDB's lock without taking it, so it cannot make a daemon's start fail. If this machine
// exports the disk by NFS, that lock also shows the daemons of other machines, which the store's own does
// not.
bool has_open_database(const fs::path& store) {
  const Descriptor file(open((store / "rocksdb/LOCK").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) return errno != ENOENT;
  struct flock lock {};
  lock.l_type = F_WRLCK;
  return fcntl(file.get(), F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

// A daemon of the first release has no socket in its store, and nor has one at a socket that the user has
// named. Another container could neither reach such a daemon nor open its store. The same goes for a daemon
// on the other side of an NFS export, whose lock on its socket does not show on this side.
bool is_held_out_of_reach(const fs::path& store) {
  return has_open_database(store) && live_sockets_in(store).empty();
}

// Returns the store that was used last, among those that this host can use too.
std::optional<fs::path> newest_store_in(const fs::path& folder) {
  std::optional<fs::path> newest;
  auto newest_use = fs::file_time_type::min();
  for (const fs::path& store : paths_in(folder)) {
    if (!is_personal_store(store) || is_held_out_of_reach(store)) continue;
    const fs::file_time_type use = last_use_of(store);
    if (use <= newest_use) continue;
    newest = store;
    newest_use = use;
  }
  return newest;
}

// A user may have moved a part to another disk, and left a link or a mount in its place.
bool has_all_parts_in_place(const fs::path& store) {
  return std::ranges::all_of(store_parts, [&](const char* part) {
    std::error_code error;
    return !fs::exists(fs::symlink_status(store / part, error)) || is_own_and_in_place(store / part);
  });
}

// Returns false if a daemon has the store, or is being started on it.
bool remove_parts_under_lock(const fs::path& store) {
  if (has_open_database(store)) return false;
  const auto start_lock = FileLock::acquire(store / store_start_lock_name);
  if (!start_lock) return false;
  const auto lock = FileLock::acquire(store / "lock");
  if (!lock) return false;
  std::error_code error;
  for (const char* part : store_parts) {
    fs::remove_all(store / part, error);
    if (error) return false;
  }
  return true;
}

}  // namespace

std::vector<std::string> live_sockets_in(const std::string& store) {
  std::vector<std::string> names;
  // A daemon has the lock before it has the socket, and for longer.
  for (fs::path path : paths_in(fs::path(store) / store_socket_folder_name)) {
    if (path.replace_extension().extension() == ".sock" && FileLock::is_held(socket_lock_path(path)))
      names.push_back(path.filename());
  }
  return names;
}

std::string choose_store(const std::string& host_store, bool may_share_daemon) {
  const fs::path folder = fs::path(host_store).parent_path();
  std::error_code error;
  // A link in the store's place is the user's own choice.
  if (fs::is_symlink(host_store, error)) return host_store;
  fs::create_directories(folder, error);
  if (!is_on_local_disk(folder)) {
    // The folder is local to the machine that exports it, which may have made this store its default.
    const bool is_taken = default_store_in(folder) == host_store && is_held_out_of_reach(host_store);
    return is_taken ? host_store + ".second" : host_store;
  }
  const bool has_own_store = fs::exists(host_store + store_format_file, error);
  if (!default_store_in(folder)) {
    const fs::path first =
        has_own_store ? fs::path(host_store) : newest_store_in(folder).value_or(host_store);
    // If several hosts get here at once, only one makes the link, and all follow it.
    fs::create_symlink(first.filename(), default_link_in(folder), error);
  }
  const std::optional<fs::path> shared = default_store_in(folder);
  if (has_own_store || !shared) return host_store;
  const bool is_taken = may_share_daemon ? is_held_out_of_reach(*shared) : has_open_database(*shared);
  return is_taken ? host_store : shared->string();
}

void remove_unused_stores(const std::string& host_store, const std::string& chosen_store) {
  const fs::path folder = fs::path(host_store).parent_path();
  if (!is_on_local_disk(folder)) return;
  // This keeps other hosts from taking the chosen store for an unused one before its daemon has started.
  utimensat(AT_FDCWD, chosen_store.c_str(), nullptr, 0);
  const std::optional<fs::path> shared = default_store_in(folder);
  const auto oldest_kept_use = fs::file_time_type::clock::now() - unused_store_life;
  size_t removed = 0;
  for (const fs::path& store : paths_in(folder)) {
    if (store == host_store || store == chosen_store || store == shared) continue;
    if (!is_personal_store(store) || last_use_of(store) >= oldest_kept_use) continue;
    if (!has_all_parts_in_place(store) || !remove_parts_under_lock(store)) continue;
    // This fails if the folder holds anything else, which then stays.
    rmdir(store.c_str());
    print_note("removed the store " + store.string() + ", which no daemon has used for " +
               std::to_string(unused_store_life.count()) + " days");
    if (++removed == max_removed_stores) return;
  }
}

}  // namespace kcache::core
