#include "daemon/service/peer.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "common/base/record.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

// A peer's name is these bytes in hexadecimal.
struct PeerFacts {
  uid_t uid = 0;
  pid_t pid = 0;
  uint64_t view = 0;
  // This is a hash of the path that the peer has connected to.
  uint64_t listener = 0;
};

uint64_t view_of(int socket, const ucred& process) {
  socklen_t size = 0;
  getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::string groups(size, '\0');
  if (size > 0) getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size);
  // An unprivileged daemon cannot see another user's namespace. The mount id in each signature
  // still keeps namespaces apart.
  struct stat mounts {};
  stat(("/proc/" + std::to_string(process.pid) + "/ns/mnt").c_str(), &mounts);
  return DigestHash()(
      Hasher().field("group", process.gid).field("groups", groups).field("mounts", mounts.st_ino).finish());
}

std::optional<sockaddr_un> name_for_peer(int socket) {
  ucred process{};
  socklen_t size = sizeof process;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &process, &size) != 0) return std::nullopt;
  const PeerFacts facts{process.uid, process.pid, view_of(socket, process),
                        std::hash<std::string>()(address_of(socket))};
  return *socket_address(to_hex(bytes_of(facts)));
}

}  // namespace

std::string address_of(int socket) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0 || address.sun_family != AF_UNIX)
    return "";
  return {address.sun_path, strnlen(address.sun_path, sizeof address.sun_path)};
}

Result<Peer> identify_peer(std::string_view name, const std::string& admin_address) {
  constexpr std::string_view scheme = "unix:";
  const auto bytes = name.starts_with(scheme) ? from_hex(name.substr(scheme.size())) : std::nullopt;
  PeerFacts facts;
  if (!bytes || bytes->size() != sizeof facts)
    return Error{ErrorCode::permission_denied, "cannot tell who is calling"};
  bytes->copy(reinterpret_cast<char*>(&facts), sizeof facts);
  // Root in a container looks like root, so the uid is ignored if there is an admin socket.
  const bool is_administrator = admin_address.empty()
                                    ? facts.uid == 0 || facts.uid == geteuid()
                                    : facts.listener == std::hash<std::string>()(admin_address);
  return Peer{facts.uid, is_administrator, facts.view, std::nullopt, facts.pid};
}

}  // namespace kcache::core

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int getpeername(int socket, sockaddr* address, socklen_t* size) noexcept {
  int family = AF_UNSPEC;
  socklen_t family_size = sizeof family;
  if (getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &family_size) != 0) return -1;
  if (family != AF_UNIX) return static_cast<int>(syscall(SYS_getpeername, socket, address, size));
  const auto name = kcache::core::name_for_peer(socket);
  if (!name) return -1;
  std::memcpy(address, &*name, std::min<size_t>(*size, sizeof *name));
  *size = sizeof *name;
  return 0;
}
