#pragma once

#include "daemon/base/settings.hpp"
#include "daemon/cluster/redis/redis.hpp"
#include "daemon/cluster/remote_store.hpp"

namespace kcache::core {

// The back end for redis:// and rediss://. A value is a string of Redis, and a group is a hash. A name that
// holds another type has been tampered with. It reads as empty bytes, which the cipher rejects, and the next
// write replaces it. Every name expires, since a hosted Redis may evict no other.
class RedisStore final : public RemoteStore, public RemoteReservations {
 public:
  static Result<std::unique_ptr<RemoteStore>> open(const Settings& settings);
  RedisStore(RedisAddress address, std::chrono::milliseconds timeout, std::chrono::milliseconds expiry)
      : redis_(std::move(address), timeout), expiry_(std::to_string(expiry.count())) {}

  Result<> get(const Names& names, const Found<std::string>& found) override;
  Result<> put(const std::string& name, std::string_view sealed) override;
  Result<size_t> remove(const Names& names) override;
  Result<std::vector<bool>> has(const Names& names) override;
  Result<std::vector<bool>> keep(const Names& names) override;
  Result<> get_groups(const Names& names, const Found<Group>& found) override;
  Result<> add_to_group(const std::string& name, const Member& member, size_t limit) override;
  Result<> remove_from_group(const std::string& name, const Names& labels) override;
  Result<> probe(const std::string& name, bool with_write) override;
  Result<> list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit) override;
  void close_idle_connections(TimePoint now) override { redis_.close_idle_connections(now); }

  RemoteReservations* reservations() override { return this; }
  Result<> get_expiring(const Names& names, const Found<std::string>& found) override {
    return get(names, found);
  }
  Result<std::vector<bool>> exchange(const std::vector<Change>& changes,
                                     std::chrono::milliseconds life) override;

 private:
  // Returns the first error. `take`, if there is one, gets the replies of the commands that have succeeded.
  Result<> call(const std::vector<RedisCommand>& commands, const Found<RedisReply>& take = nullptr);
  // Returns for each command whether it has answered "1" or "OK".
  Result<std::vector<bool>> call_for_switches(const std::vector<RedisCommand>& commands);

  Redis redis_;
  // This is in milliseconds.
  const std::string expiry_;
  Mutex mutex_;
  // This is the name at which a call last went unanswered.
  std::optional<std::string> unanswered_name_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
