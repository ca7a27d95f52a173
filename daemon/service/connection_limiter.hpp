#pragma once

#include <sys/types.h>

#include <unordered_map>
#include <vector>

#include "common/os/descriptor.hpp"

namespace kcache::core {

// Limits each user's connections, including those that never make a call. gRPC takes a connection over and
// does not report when it closes it, so this class looks for closed ones when a user seems to have too many.
//
// The Daemon owns one for each listener, and uses them on the main thread only.
class ConnectionLimiter {
 public:
  // Returns an empty descriptor if no connection was waiting, or if the connection was refused and closed.
  Descriptor accept_from(int listener, uint32_t max_per_user);

 private:
  // Each descriptor is kept with its inode, because descriptor numbers are reused.
  std::unordered_map<uid_t, std::vector<std::pair<int, ino_t>>> held_;
};

}  // namespace kcache::core
