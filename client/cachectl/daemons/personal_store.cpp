#include "client/cachectl/daemons/personal_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/cachectl/output/report.hpp"
#include "client/transport/endpoints.hpp"
#include "common/base/units.hpp"
#include "common/files/file_observer.hpp"
#include "common/files/store_format.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// A new store soon holds a copy of NVRTC and one of nvJitLink.
constexpr uint64_t room_for_new_store = 256 * mebibyte;

Result<> make_usable(const std::string& store) {
  std::error_code error;
  const bool is_new = fs::create_directories(store, error);
  if (is_new) fs::permissions(store, fs::perms::owner_all, error);
  if (error) return system_failure("cannot create " + store, error.value());
  if (access(store.c_str(), W_OK) != 0) return system_failure("cannot write in " + store, errno);
  if (forbids_execution(store))
    return Error{ErrorCode::io, store + " is mounted noexec, so no toolkit can be loaded from it"};
  return {};
}

// A failed copy of a toolkit leaves an empty folder, so only files count.
bool has_toolkit(const std::string& store) {
  std::error_code error;
  for (fs::recursive_directory_iterator file(store + "/toolkits", error), end; file != end;
       file.increment(error)) {
    if (file->is_regular_file(error)) return true;
  }
  return false;
}

// Fails if a new store would not fit. A store that already has a toolkit always passes, because it goes on
// giving hits on a full disk.
Result<> check_room(const std::string& store) {
  if (has_toolkit(store)) return {};
  // A quota shows only when the room is really reserved. Not every file system can reserve room, so the free
  // space is checked too.
  const auto trial = make_unnamed_file(store);
  if (!trial) return trial.error();
  int cause = fallocate(trial->get(), 0, 0, room_for_new_store) == 0 ? 0 : errno;
  std::error_code error;
  if (fs::space(store, error).available < room_for_new_store && cause != 0) cause = ENOSPC;
  if (cause != ENOSPC && cause != EDQUOT) return {};
  return system_failure("there is not " + format_size(room_for_new_store) + " of room in " + store, cause);
}

// A user may have a later release in another environment. If that has raised the store's format, this release
// cannot open the store, and so keeps one of its own beside it.
std::string store_of_this_release(const std::string& store) {
  const auto format = read_file(store + store_format_file);
  const bool is_newer = format && store_format_in(*format) > store_format;
  return is_newer ? store + ".format-" + std::to_string(store_format) : store;
}

}  // namespace

Result<std::string> prepare_personal_store() {
  auto usual = personal_store();
  if (!usual) return usual.error();
  *usual = store_of_this_release(*usual);
  const Result<> usable = make_usable(*usual);
  const Result<> fit = usable ? check_room(*usual) : usable;
  if (fit) return *usual;

  constexpr const char* advice = ". XDG_CACHE_HOME chooses another place";
  if (const auto socket = personal_socket()) {
    const std::string spare = fs::path(*socket).replace_extension("store");
    if (make_usable(spare) && check_room(spare)) {
      print_note(fit.error().message + ". The store is kept in " + spare + " instead" + advice);
      return spare;
    }
  }
  // The usual folder is short of room, but what it has may still be enough.
  if (usable) return *usual;
  return Error{usable.error().code, usable.error().message + advice};
}

std::string socket_in_store(const std::string& store, const std::string& personal_socket) {
  const std::string folder = store + "/run";
  if (!claim_folder(folder)) return "";
  std::string socket = folder + "/kcached.sock";
  if (!socket_address(socket)) {
    // The path is too long for a socket, so each job reaches the folder through a link of its own.
    const std::string link = fs::path(personal_socket).replace_extension("run");
    std::error_code error;
    fs::create_directory_symlink(folder, link, error);
    socket = link + "/kcached.sock";
    if (!fs::equivalent(link, folder, error) || !socket_address(socket)) return "";
  }
  // Not every file system can hold a socket.
  const std::string trial = folder + "/trial-" + std::to_string(getpid());
  if (mknod(trial.c_str(), S_IFSOCK | S_IRUSR, 0) != 0) return "";
  unlink(trial.c_str());
  return socket;
}

}  // namespace kcache::core
