#include "daemon/service/doorway.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

namespace kcache::core {
namespace {

// A few more are let in, to be refused with the limit's name.
constexpr size_t slack = 32;

ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

Descriptor Doorway::accept_from(int listener, uint32_t most_per_user) {
  Descriptor connection(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // Out of descriptors, the connection stays queued, so do not spin on it.
  if (!connection && errno != EAGAIN && errno != EINTR) poll(nullptr, 0, 50);
  ucred process{};
  socklen_t size = sizeof process;
  if (!connection || getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &process, &size) != 0) return {};
  auto& held = held_[process.uid];
  // The number has just been given out again.
  std::erase_if(held, [&](const auto& one) { return one.first == connection.get(); });
  if (held.size() >= most_per_user + slack)
    std::erase_if(held, [](const auto& one) { return inode_of(one.first) != one.second; });
  if (held.size() >= most_per_user + slack) return {};
  held.emplace_back(connection.get(), inode_of(connection.get()));
  return connection;
}

}  // namespace kcache::core
