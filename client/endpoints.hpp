#pragma once

#include <string>
#include <vector>

#include "common/result.hpp"

namespace kcache::core {

// A socket at which a daemon may be listening.
struct Endpoint {
  enum class Kind { named, system, personal };

  Kind kind = Kind::named;
  std::string socket;
};

// In the order to try them: $KCACHE_SOCKET alone if it is set, else the system's, then the personal one.
std::vector<Endpoint> find_endpoints();

// For commands that manage a daemon: the admin socket first, if this user can reach one.
std::vector<Endpoint> find_admin_endpoints();

// $XDG_CACHE_HOME/kcache/<host name>: home folders are often shared by many nodes.
Result<std::string> personal_store();

// Makes the folder if need be, and returns whether only this user can enter it.
bool claim_folder(const std::string& path);

// A node-local folder that only this user can enter, which is made if need be.
Result<std::string> private_folder();

// In that folder. There is one socket for each store, so a login shell and a batch job find the same daemon.
Result<std::string> personal_socket();

// What to do about a daemon that is not at this endpoint.
std::string advice_for(const Endpoint& endpoint);

}  // namespace kcache::core
