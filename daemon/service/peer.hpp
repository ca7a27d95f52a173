#pragma once

#include <string_view>

#include "daemon/cache/caller.hpp"

namespace kcache::core {

// From gRPC's name for the other end of a socket that it was handed: "fd:N". Ask while a call on
// that socket is alive and never keep the answer by number, as numbers are reused.
Result<Peer> identify_peer(std::string_view name);

}  // namespace kcache::core
