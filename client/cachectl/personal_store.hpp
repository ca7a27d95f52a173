#pragma once

#include <string>

#include "common/result.hpp"

namespace kcache::core {

// The folder in which a personal daemon keeps its store, which is made if need be. It is that of
// personal_store(), unless that cannot be written, has no room or is mounted noexec. It is then a spare one
// in the user's private folder, with a note that says so.
Result<std::string> prepare_personal_store();

// Jobs that each have a private /tmp share a store, but not the folder of its daemon's socket. So the daemon
// also listens at this path inside the store. It is empty if the store can have no socket.
std::string socket_in_store(const std::string& store, const std::string& personal_socket);

}  // namespace kcache::core
