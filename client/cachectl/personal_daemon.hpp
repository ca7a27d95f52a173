#pragma once

#include <string>
#include <vector>

#include "client/cache_client.hpp"
#include "common/result.hpp"

namespace kcache::core {

// Starts kcached in the background on `socket`, over the personal store, and waits until it
// listens. It exits when long idle. Of several processes that try at once, one starts it.
// `flags` go last on its command line. Returns false if a daemon was there already.
Result<bool> start_personal_daemon(const std::string& socket, const std::vector<std::string>& flags);

// A client that starts it when it is needed.
CacheClient make_client(bool fallback);

// The command line for that. It makes the store's folder.
Result<std::vector<std::string>> personal_command(const std::string& socket,
                                                  const std::vector<std::string>& flags);

}  // namespace kcache::core
