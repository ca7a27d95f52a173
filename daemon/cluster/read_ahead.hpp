#pragma once

#include "daemon/cluster/batched_calls.hpp"
#include "daemon/cluster/cluster_health.hpp"

namespace kcache::core {

// Reads probe lists and entries from the cluster, if possible before they are asked for. Once a request has
// found something there, it fetches the entries of the Trail beside that, and keeps them in memory. Once one
// of them is used, it follows the trail's last entry in turn. So a wrong guess costs one trail.
//
// What was read ahead is served once, and only to a request that has worked out its key. It has threads of
// its own, so a request never queues behind a guess.
//
// The Cluster owns it. Only the event loop calls it, except for stop().
class ReadAhead {
 public:
  // Both are null if the cluster has none, or has not answered.
  using Lists = std::shared_ptr<const ProbeLists>;
  using WholeEntry = std::shared_ptr<const Entry>;
  // Says whether this node's store has an entry. It is called on other threads.
  using IsLocal = std::function<bool(const Digest& key)>;

  ReadAhead(const Clock& clock, SealedStore& store, ClusterHealth& health, Executor& loop,
            BatchedCalls<Lists>& lists, BatchedCalls<WholeEntry>& entries, IsLocal is_local)
      : clock_(clock),
        store_(store),
        health_(health),
        loop_(loop),
        list_calls_(lists),
        entry_calls_(entries),
        is_local_(std::move(is_local)) {}

  void get_lists(const Digest& request, std::function<void(const Lists&)> done);
  void get_entry(const Digest& key, std::function<void(const WholeEntry&)> done);
  // See SharedTier::expect().
  void expect(const std::vector<Digest>& requests);
  // Fetches what a job has used after this request, unless that has just been done.
  void follow(const Digest& request);
  bool has_guessed(const Digest& request) const;
  // This node is about to write under these keys.
  void forget(const Digest& request, const Digest& key);

  // Returns how many entries were served that had been read ahead.
  uint64_t hits() const { return hits_; }
  void tick();
  void stop() {
    trail_threads_.stop();
    batch_threads_.stop();
  }

 private:
  static constexpr size_t max_batches_under_way = 2;

  struct Guess {
    UsedEntry entry;
    // This request ends the guess's trail.
    Digest last;
  };

  struct EarlyLists {
    TimePoint expires;
    // The others are read for expect().
    bool is_guess = false;
    bool has_arrived = false;
    Lists lists = nullptr;
  };

  struct EarlyEntry {
    TimePoint expires;
    Guess guess;
    WholeEntry entry = nullptr;
  };

  template <typename Value>
  using ByKey = std::unordered_map<Digest, Value, DigestHash>;

  void drop_all_after_a_removal();
  void drop_entry(const Digest& key);
  void fetch_guesses();
  void on_lists(const Digest& request, const Lists& lists);
  void on_entry(const Digest& key, const WholeEntry& entry);

  const Clock& clock_;
  SealedStore& store_;
  ClusterHealth& health_;
  Executor& loop_;
  BatchedCalls<Lists>& list_calls_;
  BatchedCalls<WholeEntry>& entry_calls_;
  const IsLocal is_local_;

  std::deque<Guess> unfetched_;
  ByKey<EarlyLists> lists_;
  ByKey<EarlyEntry> entries_;
  // The value is when the request may be followed again.
  ByKey<TimePoint> followed_;
  uint64_t held_bytes_ = 0;
  size_t batches_under_way_ = 0;
  uint64_t seen_removals_ = 0;
  uint64_t hits_ = 0;
  TimePoint next_expiry_;

  std::atomic<size_t> trails_under_way_ = 0;
  TaskThreads trail_threads_{2};
  // Each batch takes two of these, and so never waits for one.
  TaskThreads batch_threads_{2 * max_batches_under_way};
};

}  // namespace kcache::core
