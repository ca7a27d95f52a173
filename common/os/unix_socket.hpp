#pragma once

#include <sys/un.h>

#include <chrono>
#include <string>

#include "common/base/result.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {

inline constexpr const char* system_socket_path = "/run/kcache/kcached.sock";
inline constexpr const char* system_admin_socket_path = "/run/kcache-admin/kcached.sock";

Result<sockaddr_un> socket_address(const std::string& path);

// `timeout` bounds the wait for a listener whose backlog is full. The socket blocks, unless the timeout
// is zero; then a full backlog is the error `busy`.
Result<Descriptor> connect_to(const std::string& path, std::chrono::milliseconds timeout);

// Makes each blocking send, receive or connect on the socket give up after this long.
void set_socket_timeout(int socket, std::chrono::milliseconds timeout);

// Returns the path of the lock that the daemon on this socket holds for as long as it runs.
inline std::string socket_lock_path(const std::string& socket) {
  return socket + ".lock";
}

}  // namespace kcache::core
