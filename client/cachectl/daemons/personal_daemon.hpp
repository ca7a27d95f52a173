#pragma once

#include <string>
#include <vector>

#include "client/cachectl/daemons/admin_client.hpp"
#include "client/core/cache_client.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

// A daemon that a job starts has these flags, so that the job waits for no tool that it does not use.
inline std::vector<std::string> flags_for_job() {
  return {"--lazy-toolkits"};
}

// Starts kcached in the background on `socket`, with the personal store, and waits until it listens. The
// daemon exits after a long idle time. If several processes try at once, only one starts it. `flags` go last
// on its command line. Returns false if a daemon was already there.
Result<bool> start_personal_daemon(const std::string& socket, const std::vector<std::string>& flags);

// Connects to the daemon that a job would use. It starts the personal one if none answers, unless
// KCACHE_START_DAEMON forbids that.
Result<AdminClient> connect_or_start();

// Returns the absolute paths of the bundles in KCACHE_BUNDLES, which a personal daemon is started with.
std::vector<std::string> named_bundles();

// Returns a client that starts the personal daemon when it is needed.
CacheClient make_client(bool fallback);

// Returns the command line of a personal daemon, and creates the folder of its store. It also makes this
// process's environment that of the daemon.
Result<std::vector<std::string>> personal_command(const std::string& socket,
                                                  const std::vector<std::string>& flags);

}  // namespace kcache::core
