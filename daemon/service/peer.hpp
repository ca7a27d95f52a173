#pragma once

#include <string_view>

#include "daemon/base/caller.hpp"

namespace kcache::core {

// Identifies the caller from gRPC's name for a socket that it was handed, which has the form "fd:N". Call it
// while a call on that socket is alive, and never keep the answer by N, because descriptor numbers are
// reused. `admin_address` is the address_of() the admin socket, or empty if there is none.
Result<Peer> identify_peer(std::string_view name, const std::string& admin_address);

// This is quicker than identify_peer(), but fills in only the uid.
Result<Peer> identify_user(std::string_view name);

// Returns the path that a socket, or the listener that accepted it, was bound to.
std::string address_of(int socket);

}  // namespace kcache::core
