#pragma once

#include <span>
#include <string>
#include <vector>

#include "client/transport/grpc_connection.hpp"

namespace kcache::core {

// An endpoint is a socket at which a daemon may be listening.
struct Endpoint {
  enum class Kind { named, system, personal };

  Kind kind = Kind::named;
  std::string socket;
};

// Returns the endpoints in the order in which to try them. If $KCACHE_SOCKET is set, it is the only one.
// Otherwise the system's socket comes first, and the personal one second. A job that has a JobCluster uses
// only the personal one.
std::vector<Endpoint> find_endpoints();

// Returns the endpoints for commands that manage a daemon. The admin socket comes first, if this user can
// reach one. Without a JobCluster, the daemons of jobs that had one come last.
std::vector<Endpoint> find_admin_endpoints();

// Returns $XDG_CACHE_HOME/kcache/<host name>. The path includes the host name because many nodes often share
// one home folder. For a user who has no home, private_folder() takes the place of $XDG_CACHE_HOME.
Result<std::string> personal_store();

// Makes the folder if need be, and returns whether only this user can enter it.
bool claim_folder(const std::string& path);

// Returns a node-local folder that only this user can enter, and makes it if need be.
Result<std::string> private_folder();

// Returns the personal daemon's socket, which lies in private_folder(). There is one socket for each store
// and JobCluster, so a login shell and a batch job find the same daemon.
Result<std::string> personal_socket();

using StartDaemon = std::function<Result<>(const std::string& socket)>;

struct Connected {
  std::string socket;
  std::unique_ptr<GrpcConnection> connection;
};

// Connects to the first endpoint that accepts a connection. `start`, if it is set, is called for a personal
// daemon that is not listening. The error tells the user what to do.
Result<Connected> connect_to_first(std::span<const Endpoint> endpoints, const StartDaemon& start = {});

}  // namespace kcache::core
