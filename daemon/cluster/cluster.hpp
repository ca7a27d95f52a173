#pragma once

#include <list>

#include "daemon/base/settings.hpp"
#include "daemon/cluster/batched_calls.hpp"
#include "daemon/cluster/sealed_store.hpp"
#include "daemon/cluster/shared_tier.hpp"
#include "daemon/pool/job_queue.hpp"

namespace kcache::core {

// Presents the SealedStore as a tier to the event loop, which never waits for it. Each `done` is called on
// the loop, within a bounded time. After one call to the back end has gone unanswered, every lookup is a miss
// at once until the back end answers a probe.
//
// A node offers its reservation to the others while its compile waits for a worker. A waiting node accepts
// the offer only if it could start at once, so nodes that are all busy still compile each kernel only once.
//
// The Cache owns it. Only the event loop calls it, except for stop(). It calls the store on its own threads.
class Cluster final : public SharedTier {
 public:
  struct Figures {
    // This says why the cluster is not being used, and is empty while it answers.
    std::string trouble;
    // This is the error with which the back end last refused a call. It is cleared when that accepts an
    // entry.
    std::string refusal;
    uint64_t published = 0;
    uint64_t errors = 0;
    uint64_t skipped = 0;
    uint64_t rejected = 0;
    uint64_t bytes_read = 0;
    uint64_t bytes_written = 0;
  };

  // `jobs` is this node's queue.
  Cluster(const Settings& settings, const Clock& clock, SealedStore& store, Executor& loop,
          const JobQueue& jobs);

  void get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) override;
  void get_result(const Digest& key, std::function<void(const Found&)> done) override;
  bool is_up() const override { return is_up_; }
  void take_turn(const Digest& request, std::function<void(Turn)> done) override;
  void publish(std::shared_ptr<const Entry> entry, uid_t owner) override;
  void remove(const Digest& key) override;

  // Looks at the reservations that are awaited, and renews or offers those that are held.
  void tick();
  Figures figures() const;

  // Finishes the queued calls. Call it from another thread, while the loop still runs.
  void stop();

 private:
  // This holds the requests on this node that wait for the same reservation.
  struct Awaited {
    ReservationWait wait;
    std::vector<std::function<void(Turn)>> waiters = {};
    // This is true while a call about the reservation is under way.
    bool is_asking = true;
    // This is true if an offer has been seen, which this node has not tried to accept yet.
    bool is_offered = false;
  };

  // This is what the node knows about a reservation that it has taken.
  struct Own {
    std::weak_ptr<Reservation> reservation;
    bool was_taken_over = false;
    bool is_offered = false;
    bool was_offered = false;
  };

  template <typename Value, typename Work>
  BatchedCalls<Value> batched(Work work);
  template <typename Work>
  bool attempt(Work work, size_t count = 1);
  void note_failure(const Error& error);
  void probe();
  void look_at(const Digest& request);
  void answer_waiters(const Digest& request, const Turn& turn);
  std::shared_ptr<Reservation> hold(const Digest& request, bool was_taken_over);
  void release(const Digest& request);
  bool has_spare_worker() const;
  void accept_offer(const Digest& request);
  void update_offers();
  void start_upkeep(TimePoint now);

  const Settings& settings_;
  const Clock& clock_;
  const std::chrono::milliseconds timeout_;
  const bool is_read_only_;
  SealedStore& store_;
  Executor& loop_;
  const JobQueue& jobs_;

  std::unordered_map<Digest, Awaited, DigestHash> awaited_;
  std::unordered_map<Digest, Own, DigestHash> own_;
  // These have ended here, and are still renewed while their entries wait for the writer.
  std::list<SealedStore::Held> ended_;
  // These were offered when they ended.
  SealedStore::Keys stale_offers_;
  // This counts the calls under way that accept an offer.
  size_t accepting_ = 0;
  TimePoint next_upkeep_;

  std::atomic<bool> is_up_ = false;
  std::atomic<bool> in_upkeep_ = false;
  std::atomic<bool> is_offering_ = false;
  std::atomic<bool> looks_for_offers_ = false;
  std::atomic<uint64_t> unpublished_bytes_ = 0;
  std::atomic<uint64_t> skipped_ = 0;
  mutable Mutex figures_mutex_;
  Figures figures_ KCACHE_GUARDED_BY(figures_mutex_);
  // This is the wait before the next probe. It doubles each time that the back end fails again soon after it
  // has answered a probe.
  Duration pause_ KCACHE_GUARDED_BY(figures_mutex_) = {};
  TimePoint up_since_ KCACHE_GUARDED_BY(figures_mutex_);
  std::atomic<TimePoint> next_probe_ = TimePoint();

  // These give null or nothing if the cluster has no answer.
  BatchedCalls<std::shared_ptr<const ProbeLists>> lists_;
  BatchedCalls<std::shared_ptr<const Entry>> entries_;
  BatchedCalls<std::optional<bool>> reserving_;
  BatchedCalls<std::optional<ReservationState>> looks_;

  TaskThreads readers_{4};
  // There is only one writer, so that a reservation is released only after its entry has been published.
  TaskThreads writer_{1};
  TaskThreads upkeep_{1};
};

}  // namespace kcache::core
