#include "client/transport/silent_daemons.hpp"

#include <atomic>
#include <map>

#include "client/transport/grpc_connection.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

using std::chrono::steady_clock;

// An unanswered ping is sent anew after this time, because another daemon may have taken over the socket's
// path.
constexpr std::chrono::seconds renewal_period(10);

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

bool still_silent(OpenPing& ping, const std::string& socket) {
  if (ping.generation != fork_generation() || !ping.connection) return send_ping(ping, socket);
  const bool has_answered = static_cast<bool>(ping.connection->receive(std::chrono::milliseconds(0)));
  if (has_answered || !ping.connection->fell_silent()) return false;
  if (steady_clock::now() - ping.since < renewal_period) return true;
  return send_ping(ping, socket);
}

}  // namespace

void note_silence(const std::string& socket) {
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
  return false;
}

}  // namespace kcache::core
