#include "daemon/service/peer.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>

namespace kcache::core {

Result<Peer> identify_peer(std::string_view name) {
  constexpr std::string_view prefix = "fd:";
  int socket = -1;
  if (name.starts_with(prefix))
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), socket);
  ucred process{};
  socklen_t size = sizeof process;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &process, &size) != 0) {
    return system_failure("cannot tell who is calling", errno, ErrorCode::permission_denied);
  }

  size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::string groups(size, '\0');
  if (size > 0) getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size);
  // An unprivileged daemon cannot see another user's namespace. The mount id in each signature
  // still keeps namespaces apart.
  struct stat mounts {};
  stat(("/proc/" + std::to_string(process.pid) + "/ns/mnt").c_str(), &mounts);
  const Digest view =
      Hasher().field("group", process.gid).field("groups", groups).field("mounts", mounts.st_ino).finish();
  return Peer{process.uid, process.uid == 0 || process.uid == geteuid(), DigestHash()(view)};
}

}  // namespace kcache::core
