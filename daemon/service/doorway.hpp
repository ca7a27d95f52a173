#pragma once

#include <sys/types.h>

#include <unordered_map>
#include <vector>

#include "common/descriptor.hpp"

namespace kcache::core {

// Bounds each user's connections, also those that never make a call. gRPC takes a connection over
// and does not say when it has closed it, so the closed ones are found when a user seems to have too many.
class Doorway {
 public:
  // Nothing if no connection was waiting, or if it has been closed again.
  Descriptor accept_from(int listener, uint32_t most_per_user);

 private:
  // Descriptors with their inodes, as numbers are reused.
  std::unordered_map<uid_t, std::vector<std::pair<int, ino_t>>> held_;
};

}  // namespace kcache::core
