#pragma once

#include <map>
#include <set>

#include "daemon/base/settings.hpp"
#include "daemon/cluster/cluster_health.hpp"
#include "daemon/cluster/families.hpp"
#include "daemon/cluster/shared_tier.hpp"
#include "daemon/cluster/write_queue.hpp"

namespace kcache::core {

// Makes all writes to the cluster, apart from taking and renewing reservations:
//
// - A new entry is sent at once. While the cluster is down or behind, only its key is kept, and the entry is
//   loaded from the store later. Once it is there, it is added to its Families.
// - An entry that is used is kept from expiring, with its families, or sent if the cluster lacks it. That
// happens at its first
//   use, and again after each thirtieth of `cluster_expiry`.
// - An entry with a label may name other results of its scope and tool, as a kept folder's listing names its
//   packs. So it is sent only after the earlier ones without a label have arrived.
// - The order of those first uses is written down for ReadAhead, for each user and scope. Every eighth entry
//   gets the list of those that follow it, up to the first of the next stretch.
//
// The Cluster owns it. Only the event loop calls it, except for stop() and families().
class Publisher {
 public:
  // Returns an entry of this node's store. It is called on other threads.
  using Load = std::function<std::optional<Entry>(const Digest& key)>;

  // Each piece of work has a ticket, and tickets rise.
  struct Pending {
    uint64_t writes = 0;
    // So many of those are entries that the cluster is known to lack.
    uint64_t entries = 0;
  };

  Publisher(const Settings& settings, const Clock& clock, SealedStore& store, ClusterHealth& health,
            Executor& loop, Load load, Families::LoadOutline outline);

  void publish(std::shared_ptr<const Entry> entry, uid_t owner);
  void note_use(const SharedTier::Use& use);
  void remove(const Digest& key);
  // `done` is called on the loop, after the entries of `awaited` have been sent and the reservation released.
  void release(const Digest& reservation, const Digest& awaited, std::function<void()> done);

  // Starts all that was held back, and begins new trails for the user. Returns the last ticket.
  uint64_t end_job(uid_t user);
  Pending pending(uint64_t through_ticket) const;

  void tick();
  // Starts all that was held back.
  void flush();
  // Finishes the writes that were started. Call it from another thread.
  void stop() {
    writes_.stop();
    families_.stop();
  }
  Families& families() { return families_; }

 private:
  // This is an entry that is to be kept or sent.
  struct Errand {
    SharedTier::Use use;
    uint64_t ticket = 0;
    // Unless this is set, the cluster is first asked whether it has the entry.
    bool must_send = false;
    int tries = 0;
    // The cluster has refused to say, so a failure to send it is not counted as a loss.
    bool may_be_there = false;
  };

  // This is what has yet to be sent of one scope and tool.
  struct Series {
    // These two are for the entries without a label.
    std::set<uint64_t> open_tickets;
    std::vector<Errand> failed;
    // These have a label. The key is the ticket.
    std::map<uint64_t, Errand> held;
  };

  struct Stretch {
    Trail trail;
    // The cluster has this many of its entries.
    size_t written = 0;
    TimePoint last_use;
  };

  uint64_t open_ticket(bool is_entry);
  void postpone(const Errand& errand);
  void give_up(const Errand& errand);
  void send(Errand errand, std::shared_ptr<const Entry> entry);
  void start_write(const Errand& errand, std::shared_ptr<const Entry> entry);
  void close_ticket(const Errand& errand, bool has_failed);
  void hold(const Errand& errand, Series& series);
  void release_held(const std::string& name);
  void start_backlog();
  void on_checked(const std::vector<Errand>& errands, const Result<std::vector<bool>>& are_whole);
  void add_to_trail(const SharedTier::Use& use);
  void write_trail(Stretch& stretch);

  const Clock& clock_;
  const bool is_read_only_;
  const Duration refresh_period_;
  SealedStore& store_;
  ClusterHealth& health_;
  Executor& loop_;
  const Load load_;

  // These entries have been dealt with since `known_since_`.
  std::unordered_set<Digest, DigestHash> known_;
  TimePoint known_since_;
  uint64_t seen_recoveries_ = 0;
  // These were given up on. They leave `known_` only after a while, so that not every hit tries again.
  std::vector<Digest> unsent_;
  TimePoint next_retry_;

  std::deque<Errand> backlog_;
  std::map<std::string, Series> series_;
  bool is_checking_ = false;
  uint64_t bytes_in_memory_ = 0;
  // The value says whether the ticket is for an entry that must be sent.
  std::map<uint64_t, bool> open_tickets_;
  uint64_t last_ticket_ = 1;

  // The key is the user and the scope.
  std::map<std::pair<uid_t, std::string>, Stretch> stretches_;
  TimePoint next_trail_write_;

  Families families_;
  WriteQueue writes_{16};
};

}  // namespace kcache::core
