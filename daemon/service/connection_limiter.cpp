#include "daemon/service/connection_limiter.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace kcache::core {
namespace {

// This many connections over the limit are accepted, so that the server can refuse them with a message that
// names the limit.
constexpr size_t slack = 32;
constexpr int accept_retry_ms = 50;

ino_t inode_of(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISSOCK(status.st_mode)) return 0;
  return status.st_ino;
}

}  // namespace

Descriptor ConnectionLimiter::accept_from(int listener, uint32_t max_per_user) {
  Descriptor connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection) {
    // If the daemon is out of descriptors, the connection stays queued. The pause prevents a busy loop.
    if (errno != EAGAIN && errno != EINTR) poll(nullptr, 0, accept_retry_ms);
    return {};
  }
  ucred process{};
  socklen_t size = sizeof process;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &process, &size) != 0) return {};
  auto& held = held_[process.uid];
  // An earlier connection with the same descriptor number must have been closed.
  std::erase_if(held, [&](const auto& one) { return one.first == connection.get(); });
  if (held.size() >= max_per_user + slack)
    std::erase_if(held, [](const auto& one) { return inode_of(one.first) != one.second; });
  if (held.size() >= max_per_user + slack) return {};
  held.emplace_back(connection.get(), inode_of(connection.get()));
  return connection;
}

}  // namespace kcache::core
