#include "daemon/store/store_directory.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/text.hpp"
#include "daemon/store/migrations.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

std::string format_text() {
  return std::string(store_format_prefix) + std::to_string(store_format) + "\n";
}

// Only the daemon's user may read the directory, because entries hold the code of other users.
Result<> make_private_directory(const std::string& path) {
  std::error_code error;
  const bool is_new = fs::create_directories(path, error);
  if (is_new) fs::permissions(path, fs::perms::owner_all, error);
  if (error) return system_failure("cannot create " + path, error.value());
  return {};
}

}  // namespace

Result<std::unique_ptr<StoreDirectory>> StoreDirectory::open(const std::string& path) {
  const std::string format_file = path + store_format_file;
  const auto format = read_file(format_file);
  if (!format && format.error().code != ErrorCode::not_found) return format.error();
  const int version = format ? store_format_in(*format) : 0;
  if (version > store_format) {
    return Error::unsupported("the store in " + path + " has format " + std::to_string(version) +
                              ", and this kcached knows up to " + std::to_string(store_format) +
                              ". Upgrade kcache, or choose another --store");
  }
  if (const auto made = make_private_directory(path); !made) return made.error();
  auto lock = FileLock::acquire(path + "/lock");
  if (!lock && lock.error().code == ErrorCode::busy) {
    return Error{ErrorCode::busy,
                 "another kcached is using the store in " + path + ". Stop it, or choose another --store"};
  }
  if (!lock) return lock.error();

  auto directory = std::make_unique<StoreDirectory>(path, std::move(*lock));
  if (version <= 0) {
    if (const auto moved = directory->set_database_aside("its FORMAT file is missing or damaged"); !moved)
      return moved.error();
    if (const auto written = write_file(format_file, format_text()); !written) return written.error();
  }
  if (const auto made = make_private_directory(directory->toolkits()); !made) return made.error();
  return directory;
}

// The file is overwritten in place, which needs no room on a full disk, and leaves the old text or the new
// one if the daemon is killed.
void StoreDirectory::raise_format() const {
  const std::string file = path_ + store_format_file;
  if (const auto format = read_file(file); format && store_format_in(*format) == store_format) return;
  const Descriptor descriptor(::open(file.c_str(), O_WRONLY | O_CLOEXEC));
  if (descriptor && write_all(descriptor.get(), format_text()) && fsync(descriptor.get()) == 0) return;
  // The store still works after this failure. An earlier release would treat the new entries as damaged, and
  // compile them again.
  const int cause = errno;
  spdlog::warn("{}", printable(system_failure("cannot write " + file, cause).message));
}

Result<std::unique_ptr<Database>> StoreDirectory::open_database() const {
  const std::string location = path_ + "/rocksdb";
  // The second attempt starts from an empty folder.
  for (int attempt = 1;; ++attempt) {
    if (const auto made = make_private_directory(location); !made) return made.error();
    auto database = Database::open(location);
    if (database) return database;
    if (attempt > 1 || database.error().code != ErrorCode::damaged) {
      return Error{ErrorCode::io, "cannot open the store in " + path_ + ": " + database.error().message};
    }
    if (const auto moved = set_database_aside(database.error().message); !moved) return moved.error();
  }
}

Result<> StoreDirectory::set_database_aside(const std::string& why) const {
  const std::string location = path_ + "/rocksdb";
  const std::string aside = location + ".damaged";
  std::error_code error;
  if (!fs::exists(location, error)) return {};
  fs::remove_all(aside, error);
  fs::rename(location, aside, error);
  if (error) return system_failure("cannot move the damaged store to " + aside, error.value());
  spdlog::warn("{}", printable("the store cannot be used: " + why + ". Set it aside as " + aside +
                               ", and starting empty"));
  return {};
}

bool StoreDirectory::is_present() const {
  std::error_code error;
  return fs::exists(path_ + "/rocksdb/CURRENT", error) || error;
}

}  // namespace kcache::core
