#include "client/cachectl/daemons/personal_store.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "client/cachectl/daemons/store_folders.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/transport/endpoints.hpp"
#include "client/transport/job_cluster.hpp"
#include "common/base/digest.hpp"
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
constexpr uint64_t room_for_empty_database = 2 * mebibyte;

// A folder that the store may go in, and what it must offer to be chosen.
struct Candidate {
  std::string store;
  uint64_t room = 0;
  bool loads_toolkits = true;
};

// A failed copy of a toolkit leaves an empty folder, so only the files in such folders count.
bool has_toolkit(const std::string& store) {
  std::error_code error;
  for (fs::recursive_directory_iterator file(store + "/toolkits", error), end; file != end;
       file.increment(error)) {
    if (file.depth() > 0 && file->is_regular_file(error)) return true;
  }
  return false;
}

// Fails if a new store would not fit. A store that already has a toolkit always passes, because it goes on
// giving hits on a full disk.
Result<> check_room(const std::string& store, uint64_t bytes) {
  if (bytes == 0 || has_toolkit(store)) return {};
  // A quota shows only when the room is really reserved. Not every file system can reserve room, so the free
  // space is checked too.
  const auto trial = make_unnamed_file(store);
  if (!trial) return trial.error();
  // A file beyond this process's limit would end it with SIGXFSZ. The daemon lifts that limit.
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);
  int cause = EFBIG;
  if (bytes <= file_size.rlim_cur)
    cause = fallocate(trial->get(), 0, 0, static_cast<off_t>(bytes)) == 0 ? 0 : errno;
  std::error_code error;
  if (fs::space(store, error).available < bytes && cause != 0) cause = ENOSPC;
  if (cause != ENOSPC && cause != EDQUOT) return {};
  return system_failure("there is not " + format_size(bytes) + " of room in " + store, cause);
}

// Creates the folder if necessary, and says why the store cannot go there.
Result<> check_fitness(const Candidate& candidate) {
  const std::string& store = candidate.store;
  std::error_code error;
  if (fs::create_directories(store, error)) fs::permissions(store, fs::perms::owner_all, error);
  if (error) return system_failure("cannot create " + store, error.value());
  if (access(store.c_str(), W_OK) != 0) return system_failure("cannot write in " + store, errno);
  if (candidate.loads_toolkits && forbids_execution(store))
    return Error{ErrorCode::io, store + " is mounted noexec, so no toolkit can be loaded from it"};
  return check_room(store, candidate.room);
}

// A user may have a later release in another environment. If that has raised the store's format, this release
// cannot open the store, and so keeps one of its own beside it.
std::string store_of_this_release(const std::string& store) {
  const auto format = read_file(store + store_format_file);
  const bool is_newer = format && store_format_in(*format) > store_format;
  return is_newer ? store + ".format-" + std::to_string(store_format) : store;
}

// The spare store lies in the private folder, on this machine, so its name does not depend on the host name.
std::string spare_store(const std::string& host_store, const std::string& folder) {
  constexpr size_t name_digits = 16;
  const Digest digest = Hasher().field("stores", fs::path(host_store).parent_path().string()).finish();
  return folder + "/" + digest.hex().substr(0, name_digits) + ".store";
}

// Returns the candidates, best first.
std::vector<Candidate> candidates_for(const std::string& usual, const std::string& spare, bool has_bundles) {
  // Hits from bundles need no copy of a toolkit. So a small folder will do, even one that is mounted noexec.
  const uint64_t room = has_bundles ? room_for_empty_database : room_for_new_store;
  std::vector<Candidate> candidates{{usual, room}, {spare, room}};
  if (has_bundles) candidates.insert(candidates.end(), {{usual, room, false}, {spare, room, false}});
  // The room that the usual folder has may still be enough.
  candidates.push_back({usual, 0});
  return candidates;
}

}  // namespace

Result<std::string> prepare_personal_store(bool may_share_daemon, bool has_bundles) {
  const auto host_store = personal_store();
  if (!host_store) return host_store.error();
  const std::string usual = store_of_this_release(choose_store(*host_store, may_share_daemon));
  // This comes first, because it may make the room that a new store needs.
  remove_unused_stores(*host_store, usual);
  const auto folder = private_folder();
  const std::string spare = folder ? store_of_this_release(spare_store(*host_store, *folder)) : usual;

  constexpr const char* advice = ". XDG_CACHE_HOME chooses another place";
  std::string first_fault;
  for (const Candidate& candidate : candidates_for(usual, spare, has_bundles)) {
    if (const Result<> fit = check_fitness(candidate); !fit) {
      if (first_fault.empty()) first_fault = fit.error().message;
      continue;
    }
    // An image with bundles seldom has a home, so that is not worth a note.
    if (candidate.store != usual && !has_bundles)
      print_note(
          first_fault.append(". The store is kept in ").append(spare).append(" instead").append(advice));
    return candidate.store;
  }
  return Error{ErrorCode::io, first_fault + advice};
}

std::string socket_in_store(const std::string& store, const std::string& personal_socket) {
  const std::string folder = store + "/" + store_socket_folder_name;
  if (!claim_folder(folder)) return "";
  const auto cluster = job_cluster();
  const std::string name = cluster ? cluster->id + ".sock" : store_socket_name;
  std::string socket = folder + "/" + name;
  if (!socket_address(socket)) {
    // The path is too long for a socket, so each job reaches the folder through a link of its own.
    const std::string link = fs::path(personal_socket).replace_extension("run");
    std::error_code error;
    // The link may be left from a start on another store.
    if (!fs::equivalent(link, folder, error)) fs::remove(link, error);
    fs::create_directory_symlink(folder, link, error);
    socket = link + "/" + name;
    if (!fs::equivalent(link, folder, error) || !socket_address(socket)) return "";
  }
  // Not every file system can hold a socket.
  const std::string trial = folder + "/trial-" + std::to_string(getpid());
  if (mknod(trial.c_str(), S_IFSOCK | S_IRUSR, 0) != 0) return "";
  unlink(trial.c_str());
  return socket;
}

}  // namespace kcache::core
