#pragma once

#include <map>

#include "daemon/cluster/redis/redis_connection.hpp"

namespace kcache::core {

inline constexpr uint16_t slot_count = 16384;

// Returns the key's hash slot as Redis Cluster defines it. Hash tags are not handled, because kcache's names
// have no braces.
uint16_t slot_of(std::string_view key);

// Says which server of a Redis Cluster has each hash slot, and which other servers there are. It is a plain
// value, which the Redis client guards with its mutex.
class SlotMap {
 public:
  // Reads what `from` has answered to CLUSTER SLOTS. It skips the parts that make no sense.
  static SlotMap read(const RedisReply& reply, const RedisNode& from);

  std::optional<RedisNode> owner(uint16_t slot) const;
  void set_owner(uint16_t slot, const RedisNode& node);
  void forget_owners();

  // Returns the servers that own a slot.
  std::vector<RedisNode> primaries() const;
  // Returns all known servers, with the replicas.
  const std::vector<RedisNode>& nodes() const { return nodes_; }

 private:
  static constexpr uint16_t no_owner = UINT16_MAX;

  // Returns the node's index, or `no_owner` if there is no room for another node.
  uint16_t add(const RedisNode& node);

  std::vector<RedisNode> nodes_;
  std::map<std::string, uint16_t> index_of_endpoint_;
  // For each slot, this has an index into `nodes_`.
  std::vector<uint16_t> owners_ = std::vector<uint16_t>(slot_count, no_owner);
};

}  // namespace kcache::core
