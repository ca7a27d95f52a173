#pragma once

#include <memory>

#include "common/descriptor.hpp"
#include "daemon/compiler/toolkit.hpp"
#include "daemon/settings.hpp"
#include "daemon/store/store.hpp"

namespace kcache::core {

// The Cache and Admin services on a thread of their own, from start() until this is destroyed.
// To stop the daemon, as when it is idle or is asked to, it sends the process SIGTERM.
class Server {
 public:
  static std::unique_ptr<Server> start(const Settings& settings, Store& store, Toolkits toolkits);

  // Requests that are still open end with UNAVAILABLE, and their clients compile in-process.
  virtual ~Server() = default;

  // From any thread.
  virtual void serve(Descriptor connection) = 0;
};

}  // namespace kcache::core
