#pragma once

#include <string>
#include <vector>

#include "common/base/result.hpp"

namespace kcache::core {

// An endpoint is a socket at which a daemon may be listening.
struct Endpoint {
  enum class Kind { named, system, personal };

  Kind kind = Kind::named;
  std::string socket;
};

// Returns the endpoints in the order in which to try them. If $KCACHE_SOCKET is set, it is the only one.
// Otherwise the system's socket comes first, and the personal one second.
std::vector<Endpoint> find_endpoints();

// Returns the endpoints for commands that manage a daemon. The admin socket comes first, if this user can
// reach one.
std::vector<Endpoint> find_admin_endpoints();

// Returns $XDG_CACHE_HOME/kcache/<host name>. The path includes the host name because many nodes often share
// one home folder. For a user who has no home, private_folder() takes the place of $XDG_CACHE_HOME.
Result<std::string> personal_store();

// Makes the folder if need be, and returns whether only this user can enter it.
bool claim_folder(const std::string& path);

// Returns a node-local folder that only this user can enter, and makes it if need be.
Result<std::string> private_folder();

// Returns the personal daemon's socket, which lies in private_folder(). There is one socket for each store,
// so a login shell and a batch job find the same daemon.
Result<std::string> personal_socket();

// Returns a sentence that tells the user what to do when no daemon answers at this endpoint.
std::string advice_for(const Endpoint& endpoint);

}  // namespace kcache::core
