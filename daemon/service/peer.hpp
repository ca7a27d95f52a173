#pragma once

#include <string_view>

#include "daemon/cache/caller.hpp"

namespace kcache::core {

// From gRPC's name for the other end of a socket that it was handed: "fd:N". Ask while a call on
// that socket is alive and never keep the answer by number, as numbers are reused.
// `admin_address` is the address_of() the admin socket, or empty if there is none.
Result<Peer> identify_peer(std::string_view name, const std::string& admin_address);

// Only the user, which is quicker.
Result<Peer> identify_user(std::string_view name);

// The path that a socket, or the listener that accepted it, was bound to.
std::string address_of(int socket);

}  // namespace kcache::core
