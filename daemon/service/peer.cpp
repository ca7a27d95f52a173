#include "daemon/service/peer.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstring>

namespace kcache::core {
namespace {

int socket_named(std::string_view name) {
  constexpr std::string_view prefix = "fd:";
  int socket = -1;
  if (name.starts_with(prefix))
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), socket);
  return socket;
}

Result<ucred> credentials_on(int socket) {
  ucred process{};
  socklen_t size = sizeof process;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &process, &size) == 0) return process;
  return system_failure("cannot tell who is calling", errno, ErrorCode::permission_denied);
}

}  // namespace

std::string address_of(int socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0 || address.sun_family != AF_UNIX)
    return "";
  return {address.sun_path, strnlen(address.sun_path, sizeof address.sun_path)};
}

Result<Peer> identify_user(std::string_view name) {
  const auto process = credentials_on(socket_named(name));
  if (!process) return process.error();
  return Peer{.uid = process->uid};
}

Result<Peer> identify_peer(std::string_view name, const std::string& admin_address) {
  const int socket = socket_named(name);
  const auto credentials = credentials_on(socket);
  if (!credentials) return credentials.error();
  const ucred& process = *credentials;

  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::string groups(size, '\0');
  if (size > 0) getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size);
  // An unprivileged daemon cannot see another user's namespace. The mount id in each signature
  // still keeps namespaces apart.
  struct stat mounts {};
  stat(("/proc/" + std::to_string(process.pid) + "/ns/mnt").c_str(), &mounts);
  const Digest view =
      Hasher().field("group", process.gid).field("groups", groups).field("mounts", mounts.st_ino).finish();
  // Root in a container looks like root, so the uid is ignored if there is an admin socket.
  const bool is_administrator = admin_address.empty() ? process.uid == 0 || process.uid == geteuid()
                                                      : address_of(socket) == admin_address;
  return Peer{process.uid, is_administrator, DigestHash()(view), std::nullopt, process.pid};
}

}  // namespace kcache::core
