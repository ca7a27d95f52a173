#include "daemon/cluster/redis/connection_pool.hpp"

#include <algorithm>

namespace kcache::core {

std::unique_ptr<RedisConnection> ConnectionPool::take(const RedisNode& node) {
  const std::string endpoint = node.endpoint();
  const Lock lock(mutex_);
  for (;;) {
    const auto found = std::ranges::find(idle_, endpoint, &Idle::endpoint);
    if (found == idle_.end()) return nullptr;
    auto connection = std::move(found->connection);
    idle_.erase(found);
    if (!connection->is_closed_by_server()) return connection;
  }
}

void ConnectionPool::give_back(const RedisNode& node, std::unique_ptr<RedisConnection> connection,
                               TimePoint now) {
  // Redis chooses how many servers there are, so it must not be able to use up the daemon's descriptors.
  constexpr size_t max_idle = 128;
  const Lock lock(mutex_);
  idle_.push_front({node.endpoint(), std::move(connection), now});
  if (idle_.size() > max_idle) idle_.pop_back();
}

void ConnectionPool::close_idle(TimePoint now) {
  const Lock lock(mutex_);
  idle_.remove_if([&](const Idle& idle) { return now - idle.since >= longest_idle_time; });
}

void ConnectionPool::close_all_to(const RedisNode& node) {
  const std::string endpoint = node.endpoint();
  const Lock lock(mutex_);
  idle_.remove_if([&](const Idle& idle) { return idle.endpoint == endpoint; });
}

}  // namespace kcache::core
