#include "client/cachectl/personal_store.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/cachectl/report.hpp"
#include "client/endpoints.hpp"
#include "common/descriptor.hpp"
#include "common/file_observer.hpp"
#include "common/units.hpp"
#include "common/unix_socket.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;

// A new store soon holds a copy of NVRTC and one of nvJitLink.
constexpr uint64_t room_for_new_store = 256 * mebibyte;

Result<> make_usable(const std::string& store) {
  std::error_code error;
  if (fs::create_directories(store, error)) fs::permissions(store, fs::perms::owner_all, error);
  if (error) return system_failure("cannot create " + store, error.value());
  if (access(store.c_str(), W_OK) != 0) return system_failure("cannot write in " + store, errno);
  if (forbids_execution(store))
    return Error{ErrorCode::io, store + " is mounted noexec, so no toolkit can be loaded from it"};
  return {};
}

// A copy that has failed leaves an empty folder, which does not count.
bool has_toolkit(const std::string& store) {
  std::error_code error;
  for (fs::recursive_directory_iterator file(store + "/toolkits", error), end; file != end;
       file.increment(error)) {
    if (file->is_regular_file(error)) return true;
  }
  return false;
}

// A store that has a toolkit goes on giving hits on a full disk, so it is not given up.
Result<> check_room(const std::string& store) {
  if (has_toolkit(store)) return {};
  // Only taking the room shows a quota. Not every file system can reserve it.
  const auto trial = make_unnamed_file(store);
  if (!trial) return trial.error();
  int cause = fallocate(trial->get(), 0, 0, room_for_new_store) == 0 ? 0 : errno;
  std::error_code error;
  if (fs::space(store, error).available < room_for_new_store && cause != 0) cause = ENOSPC;
  if (cause != ENOSPC && cause != EDQUOT) return {};
  return system_failure("there is not " + format_size(room_for_new_store) + " of room in " + store, cause);
}

}  // namespace

Result<std::string> prepare_personal_store() {
  const auto usual = personal_store();
  if (!usual) return usual.error();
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
  // Less room may still be enough.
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
  const std::string trial = folder + "/trial-" + std::to_string(getpid());
  if (mknod(trial.c_str(), S_IFSOCK | S_IRUSR, 0) != 0) return "";
  unlink(trial.c_str());
  return socket;
}

}  // namespace kcache::core
