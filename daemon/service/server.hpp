#pragma once

#include <memory>

#include "daemon/cluster/sealed_store.hpp"
#include "daemon/service/metrics.hpp"
#include "daemon/store/served_bundles.hpp"
#include "daemon/store/store.hpp"
#include "daemon/toolkits/toolkits.hpp"

namespace kcache::core {

// Serves all of the daemon's calls on a thread of its own, from start() until it is destroyed. The Daemon
// owns it, and any thread may call it. To stop the daemon, as when it is idle or is asked to, it sends the
// process SIGTERM.
class Server {
 public:
  // `shared` is null without a cluster. identify_peer() explains `admin_address`.
  static std::unique_ptr<Server> start(const Settings& settings, Store& store, const ServedBundles& bundles,
                                       Toolkits& toolkits, SealedStore* shared, std::string admin_address);

  // Requests that are still open end with UNAVAILABLE, and their clients compile in-process.
  virtual ~Server() = default;

  // Makes a call to itself, and fails if it cannot tell which user has made it. Its socket has no name, so
  // success shows that gRPC takes names from the daemon's getpeername(), and thus never from a client.
  virtual Result<> check_callers_are_known() = 0;

  virtual void serve(Descriptor connection) = 0;
  virtual void reload(const Settings& settings) = 0;

  // Declines new requests from now on. The others go on until is_drained().
  virtual void drain() = 0;
  virtual bool is_drained() const = 0;

  // Returns whether the event loop has ticked in the last few seconds.
  virtual bool is_alive() const = 0;
  // Returns nothing if the event loop does not answer in time.
  virtual std::optional<Readings> readings() = 0;
};

}  // namespace kcache::core
