#pragma once

#include <list>

#include "common/base/mutex.hpp"
#include "daemon/cluster/redis/redis_connection.hpp"

namespace kcache::core {

// A connection is closed when it has not been used for this long.
inline constexpr std::chrono::seconds longest_idle_time{5};

// Keeps connections between calls. It hands out the one that was used last, so those that only a burst of
// calls has needed stay idle and are closed. A node that has no misses therefore holds no connection.
//
// The Redis client owns it, and it is thread-safe.
class ConnectionPool {
 public:
  // Returns null if no connection to the node is idle.
  std::unique_ptr<RedisConnection> take(const RedisNode& node);
  void give_back(const RedisNode& node, std::unique_ptr<RedisConnection> connection, TimePoint now);

  void close_idle(TimePoint now);
  void close_all_to(const RedisNode& node);

 private:
  struct Idle {
    std::string endpoint;
    std::unique_ptr<RedisConnection> connection;
    TimePoint since;
  };

  Mutex mutex_;
  // The one that was used last comes first.
  std::list<Idle> idle_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
