#include "client/silent_daemons.hpp"

#include <atomic>
#include <map>

#include "client/grpc_connection.hpp"
#include "common/unix_socket.hpp"

namespace kcache::core {
namespace {

using Clock = std::chrono::steady_clock;

// Another daemon may have taken the socket's path meanwhile.
constexpr std::chrono::seconds renewal_period(10);

struct Sentry {
  // Null if the daemon's backlog was full.
  std::unique_ptr<GrpcConnection> connection;
  Clock::time_point since;
  unsigned generation = 0;
};

// Never freed. Under state_mutex.
std::atomic<std::map<std::string, Sentry>*> sentries = nullptr;

// False if nothing listens there any more.
bool post(Sentry& sentry, const std::string& socket) {
  sentry = {nullptr, Clock::now(), fork_generation()};
  auto connected = connect_to(socket, std::chrono::milliseconds(0));
  if (!connected) return connected.error().code == ErrorCode::busy;
  sentry.connection = std::make_unique<GrpcConnection>(socket, std::move(*connected));
  sentry.connection->start_call("/kcache.v1.Admin/Ping");
  sentry.connection->send("");
  sentry.connection->finish_sending();
  return static_cast<bool>(sentry.connection->transmit());
}

bool still_silent(Sentry& sentry, const std::string& socket) {
  if (sentry.generation != fork_generation() || !sentry.connection) return post(sentry, socket);
  if (sentry.connection->receive(std::chrono::milliseconds(0)) || !sentry.connection->fell_silent())
    return false;
  return Clock::now() - sentry.since < renewal_period || post(sentry, socket);
}

}  // namespace

void note_silence(const std::string& socket) {
  const std::lock_guard lock(state_mutex);
  if (sentries == nullptr) sentries = new std::map<std::string, Sentry>;
  post((*sentries)[socket], socket);
}

bool is_silent(const std::string& socket) {
  if (sentries == nullptr) return false;
  const std::lock_guard lock(state_mutex);
  const auto sentry = sentries.load()->find(socket);
  if (sentry == sentries.load()->end()) return false;
  if (still_silent(sentry->second, socket)) return true;
  sentries.load()->erase(sentry);
  return false;
}

}  // namespace kcache::core
