#pragma once

#include <string>

#include "common/base/result.hpp"

namespace kcache::core {

// Returns the first fit one of the folders that a personal daemon's store may go in, and creates it if
// necessary. A note says why, if that is not the one of choose_store(). It also removes stores that nobody
// uses.
Result<std::string> prepare_personal_store(bool may_share_daemon, bool has_bundles);

// Returns a path inside the store at which the daemon also listens, or an empty string if the store cannot
// hold a socket. Jobs that each have a private /tmp need it, because they share the store but not the folder
// of the personal socket.
std::string socket_in_store(const std::string& store, const std::string& personal_socket);

}  // namespace kcache::core
