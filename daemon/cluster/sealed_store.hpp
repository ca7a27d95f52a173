#pragma once

#include <atomic>

#include "daemon/cluster/cluster_cipher.hpp"
#include "daemon/cluster/redis.hpp"
#include "daemon/cluster/reservation_wait.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// Reads and writes what kcache keeps in Redis. Every value is sealed by the ClusterCipher.
//
//   name                           type    value
//   "entry", result key            string  encode_entry()
//   "lists", request key           hash    for each probe list: the user who compiled it, and its paths
//   "lease", request key           string  who is compiling it; it expires unless it is renewed
//   "offer", request key, holder   string  nothing; it is there while the holder's compile is queued
//
// Whoever deletes an offer may replace its reservation. An offer has a name of its own so that a reservation
// stays as release 0.1.0 reads it. A forged offer can only cause a second compile.
//
// A value that cannot be unsealed is counted in `rejected`, and reads as missing.
//
// The Daemon owns it. It is thread-safe and every call blocks, so the threads of the Cluster and the
// administration threads call it, and the event loop does not.
class SealedStore {
 public:
  SealedStore(RedisAddress address, ClusterCipher cipher, std::chrono::milliseconds timeout)
      : redis_(std::move(address), timeout), cipher_(std::move(cipher)) {}

  // Checks whether Redis answers. It also tries the name at which a call last went unanswered, because a
  // server may answer PING and nothing else, or be one of several. A write that is refused counts as
  // answered.
  Result<> probe(bool with_write);

  Result<ProbeLists> get_lists(const Digest& request);
  Result<std::optional<Entry>> get_entry(const Digest& key);
  Result<> put(const Entry& entry, uid_t owner);

  // Returns whether the reservation was free, in which case this node now holds it.
  Result<bool> take_reservation(const Digest& request);
  // Finding out whether the reservation is offered takes a second command.
  Result<ReservationState> read_reservation(const Digest& request, bool with_offer);
  // A reservation that was ever offered may be another node's by now. These two then leave it alone.
  Result<> renew_reservation(const Digest& request, bool was_offered);
  Result<> drop_reservation(const Digest& request, bool was_offered);

  Result<> offer_reservation(const Digest& request);
  Result<> withdraw_offer(const Digest& request);
  // Returns whether the holder's offer was still open, in which case this node now holds the reservation.
  Result<bool> accept_offer(const Digest& request, const std::string& holder);

  // has() returns whether the entry is there, and remove() whether it was there and has been removed.
  Result<bool> has(const Digest& key);
  Result<bool> remove(const Digest& key);
  // Removes everything that is stored under this cluster key, and returns the number of entries. With
  // `only_counts`, it removes nothing.
  Result<uint64_t> remove_all(bool only_counts);

  void close_idle_connections(TimePoint now) { redis_.close_idle_connections(now); }

  std::atomic<uint64_t> rejected = 0;
  std::atomic<uint64_t> bytes_read = 0;
  std::atomic<uint64_t> bytes_written = 0;

 private:
  std::optional<std::string> unseal(const std::string& name, const RedisReply& reply);
  Result<RedisReply> call(const Redis::Command& command);
  Result<RedisReply> set_reservation(const Digest& request, std::string_view condition);
  Result<bool> still_holds(const Digest& request, bool was_offered);
  std::string offer_name(const Digest& request, const std::string& holder) const;

  Redis redis_;
  const ClusterCipher cipher_;
  const std::string node_ = random_bytes(16);
  Mutex mutex_;
  // This is the name at which a call last went unanswered.
  std::string unanswered_name_ KCACHE_GUARDED_BY(mutex_) = cipher_.name("lists", {});
};

}  // namespace kcache::core
