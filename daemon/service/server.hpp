#pragma once

#include <memory>

#include "daemon/cluster/shared_store.hpp"
#include "daemon/compiler/toolkits.hpp"
#include "daemon/service/metrics.hpp"

namespace kcache::core {

// All of the daemon's calls, served on a thread of its own from start() until this is destroyed. To stop
// the daemon, as when it is idle or is asked to, it sends the process SIGTERM. Any thread may call it.
class Server {
 public:
  // `shared` is null without a cluster. For `admin_address`, see identify_peer().
  static std::unique_ptr<Server> start(const Settings& settings, Store& store, Toolkits& toolkits,
                                       SharedStore* shared, std::string admin_address);

  // Requests that are still open end with UNAVAILABLE, and their clients compile in-process.
  virtual ~Server() = default;

  virtual void serve(Descriptor connection) = 0;
  virtual void reload(const Settings& settings) = 0;

  // Declines new requests from now on. The others go on until is_drained().
  virtual void drain() = 0;
  virtual bool is_drained() const = 0;

  // Whether the event loop has come round lately.
  virtual bool is_alive() const = 0;
  // Nothing if the event loop does not answer.
  virtual std::optional<Readings> readings() = 0;
};

}  // namespace kcache::core
