#pragma once

#include <functional>

#include "daemon/cluster/redis/connection_pool.hpp"
#include "daemon/cluster/redis/slot_map.hpp"

namespace kcache::core {

// However many calls fail or are redirected, the servers are looked for anew only once in this time.
inline constexpr std::chrono::seconds shortest_refresh_interval{1};

inline std::string_view key_of(const RedisCommand& command) {
  return command.at(command.front() == "EVAL" ? 3 : 1);
}

// A client for one Redis server, or for a Redis Cluster. It finds the server that has a key, also after a
// resharding or a failover. The RedisStore owns it, and it is thread-safe. A call waits for Redis no longer
// than the timeout, plus a second for each 8 MB. It may also wait that long for another thread's refresh.
//
// An error is `unreachable` if no server could serve the command, and `io` if one refused it.
//
// The routing is written by hand, because hiredis has none. Neither Debian 12 nor conda-forge packages a
// library that adds it (libvalkey, hiredis-cluster or redis-plus-plus). Also, Redis is not trusted, so each
// reply has to be bounded in time and size, including those that only serve the routing.
class Redis {
 public:
  using Command = RedisCommand;
  using Take = std::function<void(size_t index, Result<RedisReply>)>;

  Redis(RedisAddress address, std::chrono::milliseconds timeout)
      : address_(std::move(address)), timeout_(timeout), seed_(address_.node) {}

  // Sends the command to the node that has its key_of().
  Result<RedisReply> call(const Command& command);
  // Does so for many commands, in one round trip for each node. `take` gets each reply as it arrives, and is
  // not called again after an error that is `unreachable`.
  void call_all(const std::vector<Command>& commands, const Take& take);
  // Sends the command to this node, and follows no redirection.
  Result<RedisReply> call_at(const RedisNode& node, const Command& command);

  // Looks the host up again, finds a server that answers, and asks it which nodes have which keys. Each
  // server that is tried may take the whole timeout.
  Result<> probe();
  // Returns all nodes that hold keys, and fails if it cannot be sure of having found them all.
  Result<std::vector<RedisNode>> primaries();

  // The owner calls this about once a second.
  void close_idle_connections(TimePoint now) { pool_.close_idle(now); }

 private:
  // The errors of these two may repeat the password, so they must go through without_password() before they
  // leave this class.
  Result<RedisReply> send(const RedisNode& node, const Command& command, TimePoint& deadline,
                          bool sends_asking = false);
  void send_all(const RedisNode& node, const std::vector<Command>& commands, TimePoint& deadline,
                const Take& take);
  Result<RedisReply> retry(const Command& command, RedisNode node, Result<RedisReply> reply,
                           TimePoint deadline);
  Error without_password(const Error& error) const;

  RedisNode node_for(const Command& command) const;
  void note_move(uint16_t slot, const RedisNode& from, const RedisNode& to, TimePoint deadline);
  void note_failure(const RedisNode& node, TimePoint deadline);
  bool start_refresh() KCACHE_REQUIRES(refresh_mutex_);
  Result<std::vector<RedisNode>> configured_nodes(TimePoint deadline) const;
  std::vector<RedisNode> some_other_nodes() const;
  Result<> adopt_seed(const RedisNode& node, TimePoint deadline);
  void read_slots(const RedisNode& node, TimePoint deadline);

  const RedisAddress address_;
  const std::chrono::milliseconds timeout_;
  ConnectionPool pool_;

  // This is held during a refresh, so that other calls that need it wait for its outcome. It is taken before
  // `mutex_`.
  Mutex refresh_mutex_;
  TimePoint next_refresh_ KCACHE_GUARDED_BY(refresh_mutex_);

  mutable Mutex mutex_;
  // The seed is the node that was last found to answer. It gets the keys whose node is not known.
  RedisNode seed_ KCACHE_GUARDED_BY(mutex_);
  SlotMap slots_ KCACHE_GUARDED_BY(mutex_);
  // Until this is true, the seed gets every key. A Redis Cluster with one primary never redirects, so it can
  // be used through a proxy even if the address that it announces cannot be reached.
  bool was_redirected_ KCACHE_GUARDED_BY(mutex_) = false;
  // This is the endpoint that last failed, or said that it is a replica. It is the last to be tried.
  std::string last_failed_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
