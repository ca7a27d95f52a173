#pragma once

#include <atomic>

#include "daemon/cluster/redis.hpp"
#include "daemon/cluster/vault.hpp"
#include "daemon/store/store.hpp"

namespace kcache::core {

// What kcache keeps in Redis. Every value is sealed by the Vault.
//
//   name                   type    value
//   "entry", result key    string  encode_entry()
//   "lists", request key   hash    for each probe list: the user who compiled it, and its paths
//   "lease", request key   string  who is compiling it; it expires unless it is renewed
//
// Thread-safe, and every call blocks. A value that does not open is counted, and reads as missing.
class SharedStore {
 public:
  static constexpr std::chrono::milliseconds lease_life{3000};

  struct LeaseState {
    // Empty if there is no genuine lease.
    std::string holder;
    // Differs after each renewal.
    std::string stamp;
  };

  SharedStore(RedisAddress address, Vault vault, std::chrono::milliseconds timeout)
      : redis_(std::move(address), timeout), vault_(std::move(vault)) {}

  // Tries the name at which a call last went unanswered: a server may answer PING and nothing else, or be one
  // of several. A write that is refused counts as answered.
  Result<> probe(bool with_write);

  Result<ProbeLists> get_lists(const Digest& request);
  Result<std::optional<Entry>> get_entry(const Digest& key);
  Result<> put(const Entry& entry, uid_t owner);

  // Whether it was free, and now is this node's.
  Result<bool> take_lease(const Digest& request);
  Result<LeaseState> read_lease(const Digest& request);
  Result<> renew_lease(const Digest& request);
  Result<> drop_lease(const Digest& request);

  // Whether the entry is there, and was removed.
  Result<bool> has(const Digest& key);
  Result<bool> remove(const Digest& key);
  // All that is under this cluster key. Returns the number of entries.
  Result<uint64_t> remove_all(bool only_counts);

  std::atomic<uint64_t> rejected = 0;
  std::atomic<uint64_t> bytes_read = 0;
  std::atomic<uint64_t> bytes_written = 0;

 private:
  std::optional<std::string> unseal(const std::string& name, const RedisReply& reply);
  Result<RedisReply> call(const Redis::Command& command);
  Result<RedisReply> set_lease(const Digest& request, std::string_view condition);

  Redis redis_;
  const Vault vault_;
  const std::string node_ = random_bytes(16);
  std::mutex mutex_;
  std::string suspect_ = vault_.name("lists", {});
};

}  // namespace kcache::core
