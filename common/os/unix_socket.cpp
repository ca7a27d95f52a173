#include "common/os/unix_socket.hpp"

#include <sys/socket.h>

#include <cerrno>

namespace kcache::core {

Result<sockaddr_un> socket_address(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.empty()) return Error::invalid("the socket path is empty");
  if (path.size() >= sizeof address.sun_path) {
    return Error::invalid("the socket path " + path + " is too long: it has " + std::to_string(path.size()) +
                          " bytes, and Linux allows 107. Choose a shorter one");
  }
  path.copy(address.sun_path, path.size());
  return address;
}

Result<Descriptor> connect_to(const std::string& path, std::chrono::milliseconds timeout) {
  const auto address = socket_address(path);
  if (!address) return Error{ErrorCode::unreachable, address.error().message};
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  const bool may_block = timeout.count() != 0;
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | (may_block ? 0 : SOCK_NONBLOCK), 0));
  if (socket) {
    set_socket_timeout(socket.get(), timeout);
    do {
      if (connect(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0)
        return socket;
    } while (errno == EINTR && std::chrono::steady_clock::now() < deadline);
  }
  const int cause = errno;
  const bool backlog_is_full = cause == EAGAIN && !may_block;
  const ErrorCode code = backlog_is_full ? ErrorCode::busy : ErrorCode::unreachable;
  return system_failure("cannot reach kcached at " + path, cause, code);
}

void set_socket_timeout(int socket, std::chrono::milliseconds timeout) {
  const timeval limit{timeout.count() / 1000, timeout.count() % 1000 * 1000};
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

}  // namespace kcache::core
