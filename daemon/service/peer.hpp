#pragma once

#include <string_view>

#include "daemon/base/caller.hpp"

// All that gRPC tells a call about its connection is the peer's name, which it has from getpeername(). So the
// daemon defines that function itself, and names each peer of a Unix socket by what the kernel says of it.
// The name that a client has given to its own socket is never seen.
//
// A descriptor's number would not do. gRPC may close a connection before the daemon has looked at its last
// call, and the number may by then be that of another user's connection.
namespace kcache::core {

// `name` is gRPC's name for the peer. `admin_address` is the address_of() the admin socket, or empty if there
// is none.
Result<Peer> identify_peer(std::string_view name, const std::string& admin_address);

// Returns the path that a socket, or the listener that accepted it, was bound to.
std::string address_of(int socket);

}  // namespace kcache::core
