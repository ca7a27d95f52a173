#pragma once

#include <atomic>

#include "daemon/cluster/cluster_cipher.hpp"
#include "daemon/cluster/remote_store.hpp"
#include "daemon/cluster/reservation_wait.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// Names an entry that a job has used.
struct UsedEntry {
  Digest request;
  Digest key;
  // This is the size of its output.
  uint64_t bytes = 0;

  void fields(auto& archive) { archive(request, key, bytes); }
};

// The entries that a job has used one after another.
using Trail = std::vector<UsedEntry>;

// Reads and writes what kcache keeps in a RemoteStore. Every value is sealed by the ClusterCipher.
//
//   name                           kind      value
//   "entry", result key            value     encode_entry(), or for a large entry a random id and its size
//   "part", that id, number        value     a piece of encode_entry()
//   "lists", request key           group     for each probe list: the user who compiled it, and its paths
//   "next", request key            value     the Trail of a job after it had used an entry of that request
//   "family", its key              value     descriptions of related entries; see families.hpp
//   "details", user, result key    value     the rest of a long description
//   "lease", request key           expiring  a reservation: the id of the compiling node, plain and sealed
//   "offer", request key, holder   expiring  nothing; it is there while the holder's compile is queued
//
// The list of a label also has the time at which it was written. A label is dropped only once it is old and
// has many newer ones, as each of the nodes that save a kept folder together adds one that no other includes.
//
// An entry's parts are written before it, and its list after it, so an upload that is cut off is a miss. The
// plain id lets the back end refuse a late renewal or release once the reservation is another node's. Whoever
// removes an offer may replace its reservation. A forged offer can only cause a second compile. A value that
// cannot be unsealed is counted in `rejected`, and reads as missing.
//
// The Daemon owns it. It is thread-safe and every call blocks, so the threads of the Cluster and the
// administration threads call it, and the event loop does not.
class SealedStore {
 public:
  using Keys = std::vector<Digest>;
  using WallTime = std::chrono::system_clock::time_point;
  // Gets the position of a key, and the answer for it. It is not called for a key that has none.
  template <typename T>
  using Answer = std::function<void(size_t index, T)>;

  // An entry with a larger output is stored in parts.
  static constexpr uint64_t largest_whole_entry = 32 * mebibyte;

  SealedStore(std::unique_ptr<RemoteStore> remote, ClusterCipher cipher, std::chrono::milliseconds timeout)
      : remote_(std::move(remote)), cipher_(std::move(cipher)), life_(reservation_life(timeout)) {}

  Result<> probe(bool with_write) { return remote_->probe(cipher_.name("lists", {}), with_write); }
  void close_idle_connections(TimePoint now) { remote_->close_idle_connections(now); }
  // These two are for check_cluster().
  RemoteStore& remote() { return *remote_; }
  const ClusterCipher& cipher() const { return cipher_; }

  Result<> get_lists(const Keys& requests, const Answer<std::shared_ptr<const ProbeLists>>& answer);
  Result<> get_entries(const Keys& keys, const Answer<std::shared_ptr<const Entry>>& answer);
  // The error is `over_limit` if the entry is too large for the back end.
  Result<> put(const Entry& entry, uid_t owner, WallTime now = std::chrono::system_clock::now());
  // Keeps the entries from expiring, and returns for each whether all of it is there.
  Result<std::vector<bool>> keep(const std::vector<UsedEntry>& entries);

  // These three are for the small values of a kind in the table above, whose content the caller encodes.
  Result<> get_values(std::string_view kind, const Keys& keys, const Answer<std::string>& answer);
  Result<> put_value(std::string_view kind, const Digest& key, std::string_view plain);
  Result<std::vector<bool>> keep_values(std::string_view kind, const Keys& keys) {
    return remote_->keep(names_of(kind, keys));
  }

  // Returns an empty trail if there is none.
  Result<Trail> get_trail(const Digest& request);
  Result<> put_trail(const Digest& request, const Trail& next);

  // These return how many of the entries are there, and how many have been removed. The parts of a removed
  // entry cannot be found any more, and are left to expire.
  Result<size_t> count(const Keys& keys);
  Result<size_t> remove(const Keys& keys);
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
  // These two leave a reservation alone unless it is this node's.
  Result<std::vector<bool>> renew(const Keys& requests);
  Result<std::vector<bool>> release(const Digest& request);

  Result<std::vector<bool>> offer(const Keys& requests);
  Result<std::vector<bool>> withdraw_offers(const Keys& requests);
  // Returns whether the holder's offer was still open, in which case this node now holds the reservation.
  Result<bool> accept_offer(const Digest& request, const std::string& holder);

  std::atomic<uint64_t> rejected = 0;
  std::atomic<uint64_t> bytes_read = 0;
  std::atomic<uint64_t> bytes_written = 0;
  // This rises with each call that removes entries, after which what was read ahead must not be served.
  std::atomic<uint64_t> removals = 0;

 private:
  RemoteStore::Names names_of(std::string_view kind, const Keys& keys) const;
  RemoteStore::Names part_names(std::string_view head) const;
  std::string reservation_name(const Digest& request) const;
  std::string offer_name(const Digest& request, const std::string& holder) const;
  std::string seal(const std::string& name, std::string_view plain);
  std::optional<std::string> unseal(const std::string& name, std::string_view sealed);
  Result<std::string> put_parts(std::string_view record);
  Result<std::string> get_parts(std::string_view head);
  Result<> drop_old_labels(const std::string& lists, uint64_t now_seconds);
  Result<bool> keep_parts(const Digest& key);
  Result<std::vector<bool>> take_reservations(const Keys& requests, const std::optional<std::string>& from);

  const std::unique_ptr<RemoteStore> remote_;
  const ClusterCipher cipher_;
  const std::chrono::milliseconds life_;
  const std::string node_ = to_hex(random_bytes(16));
};

}  // namespace kcache::core
