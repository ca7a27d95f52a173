#pragma once

#include <atomic>

#include "daemon/cluster/cluster_cipher.hpp"
#include "daemon/cluster/remote_store.hpp"
#include "daemon/cluster/reservation_wait.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// Reads and writes what kcache keeps in a RemoteStore. Every value is sealed by the ClusterCipher.
//
//   name                           kind      value
//   "entry", result key            value     encode_entry()
//   "lists", request key           group     for each probe list: the user who compiled it, and its paths
//   "lease", request key           expiring  a reservation: the node that is compiling the request
//   "offer", request key, holder   expiring  nothing; it is there while the holder's compile is queued
//
// Whoever removes an offer may replace its reservation. A forged offer can only cause a second compile. A
// value that cannot be unsealed is counted in `rejected`, and reads as missing.
//
// The Daemon owns it. It is thread-safe and every call blocks, so the threads of the Cluster and the
// administration threads call it, and the event loop does not.
class SealedStore {
 public:
  using Keys = std::vector<Digest>;
  // Gets the position of a key, and the answer for it. It is not called for a key that has none.
  template <typename T>
  using Answer = std::function<void(size_t index, T)>;

  // A reservation that was ever offered may be another node's by now, and is then left alone.
  struct Held {
    Digest request;
    bool was_offered = false;
  };

  SealedStore(std::unique_ptr<RemoteStore> remote, ClusterCipher cipher, std::chrono::milliseconds timeout)
      : remote_(std::move(remote)), cipher_(std::move(cipher)), life_(reservation_life(timeout)) {}

  Result<> probe(bool with_write) { return remote_->probe(cipher_.name("lists", {}), with_write); }
  void close_idle_connections(TimePoint now) { remote_->close_idle_connections(now); }

  Result<> get_lists(const Keys& requests, const Answer<std::shared_ptr<const ProbeLists>>& answer);
  Result<> get_entries(const Keys& keys, const Answer<std::shared_ptr<const Entry>>& answer);
  Result<> put(const Entry& entry, uid_t owner);

  // These return how many of the entries are there, and how many have been removed.
  Result<size_t> count(const Keys& keys);
  Result<size_t> remove(const Keys& keys) { return remote_->remove(names_of("entry", keys)); }
  // Removes everything that is stored under this cluster key, and returns the number of entries. With
  // `only_counts`, it removes nothing.
  Result<uint64_t> remove_all(bool only_counts);

  // The calls below need this to be true.
  bool has_reservations() const { return remote_->reservations() != nullptr; }
  Duration life() const { return life_; }
  // The answer is whether the request was free, in which case this node now holds its reservation.
  Result<> reserve(const Keys& requests, const Answer<bool>& answer);
  // Finding out which reservations are offered takes a second call.
  Result<> read_reservations(const Keys& requests, bool with_offers, const Answer<ReservationState>& answer);
  Result<> renew(const std::vector<Held>& held);
  Result<size_t> release(const Held& held);

  Result<std::vector<bool>> offer(const Keys& requests);
  Result<size_t> withdraw_offers(const Keys& requests);
  // Returns whether the holder's offer was still open, in which case this node now holds the reservation.
  Result<bool> accept_offer(const Digest& request, const std::string& holder);

  std::atomic<uint64_t> rejected = 0;
  std::atomic<uint64_t> bytes_read = 0;
  std::atomic<uint64_t> bytes_written = 0;

 private:
  using Condition = RemoteReservations::Condition;

  RemoteStore::Names names_of(std::string_view kind, const Keys& keys) const;
  std::string offer_name(const Digest& request, const std::string& holder) const;
  std::string seal(const std::string& name, std::string_view plain);
  std::optional<std::string> unseal(const std::string& name, const std::string& sealed);
  Result<std::vector<bool>> put_reservations(const Keys& requests, Condition condition);
  Result<Keys> still_held(const std::vector<Held>& held);

  const std::unique_ptr<RemoteStore> remote_;
  const ClusterCipher cipher_;
  const std::chrono::milliseconds life_;
  const std::string node_ = random_bytes(16);
};

}  // namespace kcache::core
