#include "client/transport/silent_daemons.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <map>

#include "client/process/cancellation.hpp"
#include "client/transport/endpoints.hpp"
#include "client/transport/grpc_connection.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

using std::chrono::steady_clock;

// An unanswered ping is sent anew after this time, because another daemon may have taken over the socket's
// path.
constexpr std::chrono::seconds renewal_period(10);

// A process that ends soon cannot leave a ping open. So once in this time, one process waits for the answer,
// for this fraction of the time since another last did.
constexpr std::chrono::seconds shortest_look_interval(1);
constexpr int look_divisor = 20;

struct OpenPing {
  // The connection is null if the daemon's backlog was full.
  std::unique_ptr<GrpcConnection> connection;
  steady_clock::time_point since;
  unsigned generation = 0;
};

// This table holds an unanswered ping for each daemon that has fallen silent, by socket. The process has one
// table, which all threads share.
struct SilentDaemons {
  static inline ForkSafeMutex mutex;
  // The map is never freed, because programs make calls while they exit.
  static inline std::map<std::string, OpenPing>* pings KCACHE_GUARDED_BY(mutex) = nullptr;
  // This flag lets a process whose daemons have always answered skip the lock.
  static inline std::atomic<bool> has_had_any = false;
};

// Replaces `ping` with a new one. Returns false if nothing listens at the socket any more.
bool send_ping(OpenPing& ping, const std::string& socket) {
  ping = {nullptr, steady_clock::now(), fork_generation()};
  auto connected = connect_to(socket, std::chrono::milliseconds(0));
  if (!connected) return connected.error().code == ErrorCode::busy;
  ping.connection = std::make_unique<GrpcConnection>(socket, std::move(*connected));
  ping.connection->start_call("/kcache.v1.Admin/Ping");
  ping.connection->send("");
  ping.connection->finish_sending();
  return static_cast<bool>(ping.connection->transmit());
}

bool stays_unanswered(OpenPing& ping, std::chrono::milliseconds patience) {
  // A caller's own function must not run under the table's mutex. Python's takes the interpreter's lock,
  // which another thread may hold while its fork() waits for that mutex.
  const CancelScope never(nullptr);
  return !ping.connection || (!ping.connection->receive(patience) && ping.connection->fell_silent());
}

bool still_silent(OpenPing& ping, const std::string& socket) {
  if (ping.generation != fork_generation() || !ping.connection) return send_ping(ping, socket);
  if (!stays_unanswered(ping, {})) return false;
  if (steady_clock::now() - ping.since < renewal_period) return true;
  return send_ping(ping, socket);
}

// The mark is an empty file in the user's private folder, whose time says when a process last waited for the
// daemon. It is named for the socket's file and not for its path, so it says nothing of a daemon that has
// since taken that path. Returns an empty path, on which every call fails, if there can be no mark.
std::string silence_mark_of(const std::string& socket) {
  struct stat status {};
  if (stat(socket.c_str(), &status) != 0) return "";
  const auto folder = private_folder();
  if (!folder) return "";
  return *folder + "/" + std::to_string(status.st_ino) + "-" + std::to_string(status.st_mtim.tv_sec) + "-" +
         std::to_string(status.st_mtim.tv_nsec) + ".silent";
}

}  // namespace

void note_silence(const std::string& socket) {
  static_cast<void>(write_file(silence_mark_of(socket), ""));
  const Lock lock(SilentDaemons::mutex);
  if (SilentDaemons::pings == nullptr) SilentDaemons::pings = new std::map<std::string, OpenPing>;
  SilentDaemons::has_had_any = true;
  send_ping((*SilentDaemons::pings)[socket], socket);
}

bool is_silent(const std::string& socket) {
  if (!SilentDaemons::has_had_any) return false;
  const Lock lock(SilentDaemons::mutex);
  const auto ping = SilentDaemons::pings->find(socket);
  if (ping == SilentDaemons::pings->end()) return false;
  if (still_silent(ping->second, socket)) return true;
  SilentDaemons::pings->erase(ping);
  unlink(silence_mark_of(socket).c_str());
  return false;
}

bool is_silent_to_others(const std::string& socket) {
  const std::string mark = silence_mark_of(socket);
  std::error_code error;
  const auto last_look = std::filesystem::last_write_time(mark, error);
  if (error) return false;
  // The clock may have been set back.
  const auto age = std::chrono::abs(std::chrono::floor<std::chrono::milliseconds>(
      std::filesystem::file_time_type::clock::now() - last_look));
  std::chrono::milliseconds patience(0);
  if (age >= shortest_look_interval) {
    utimensat(AT_FDCWD, mark.c_str(), nullptr, 0);
    patience = std::min<std::chrono::milliseconds>(age, renewal_period) / look_divisor;
  }
  if (OpenPing ping; send_ping(ping, socket) && stays_unanswered(ping, patience)) return true;
  unlink(mark.c_str());
  return false;
}

}  // namespace kcache::core
