#pragma once

#include <list>

#include "daemon/cluster/miss_streaks.hpp"
#include "daemon/cluster/publisher.hpp"
#include "daemon/cluster/read_ahead.hpp"
#include "daemon/pool/job_queue.hpp"

namespace kcache::core {

// Presents the SealedStore as a tier to the event loop, which never waits for it. Each `done` is called on
// the loop, within a bounded time. It keeps the reservations itself, and leaves reading to ReadAhead and
// writing to the Publisher.
//
// A node offers its reservation to the others while its compile waits for a worker. A waiting node accepts
// the offer only if it could start at once, so nodes that are all busy still compile each kernel only once.
//
// The Cache owns it. Only the event loop calls it, except for stop() and families(). It calls the store on
// its own threads.
class Cluster final : public SharedTier {
 public:
  // These may block, and are called on other threads.
  struct LocalEntries {
    ReadAhead::IsLocal has;
    Publisher::Load load;
    Families::LoadOutline outline;
  };

  // `jobs` is this node's queue.
  Cluster(const Settings& settings, const Clock& clock, SealedStore& store, Executor& loop,
          const JobQueue& jobs, const LocalEntries& local);

  void get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) override;
  void get_result(const Digest& key, std::function<void(const Found&)> done) override;
  bool is_up() const override { return health_.is_up(); }
  void take_turn(const Digest& request, std::function<void(Turn)> done) override;
  void publish(std::shared_ptr<const Entry> entry, uid_t owner) override;
  void remove(const Digest& key) override;
  Patience patience(uid_t user, const std::string& tool, const std::vector<Digest>& requests) const override;
  void race(const std::shared_ptr<Race>& race) override;
  void expect(const std::vector<Digest>& requests) override { read_ahead_.expect(requests); }
  void note_use(const Use& use) override { publisher_.note_use(use); }
  void note_hit(uid_t user, const std::string& tool) override { streaks_.note_hit(user, tool); }

  // Looks at the reservations that are awaited, and renews or offers those that are held.
  void tick();
  ClusterHealth::Figures figures() const { return health_.figures(); }
  uint64_t read_ahead_hits() const { return read_ahead_.hits(); }
  // See the Publisher for these two.
  uint64_t end_job(uid_t user);
  Publisher::Pending pending(uint64_t through_ticket) const { return publisher_.pending(through_ticket); }
  Families& families() { return publisher_.families(); }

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
    // This is set while the node tries to take the reservation. No request waits for that any longer.
    std::optional<TimePoint> deadline = {};
  };

  // This is what the node knows about a reservation that it has taken.
  struct Own {
    std::weak_ptr<Reservation> reservation;
    bool was_taken_over = false;
    bool is_offered = false;
  };

  template <typename Value, typename Work>
  BatchedCalls<Value> batched(Work work, TaskThreads Cluster::*threads = &Cluster::readers_);
  void reserve(const Digest& request, std::function<void(std::optional<bool> taken)> done);
  void let_overdue_waiters_go(TimePoint now);
  void reserve_for_slow_races(TimePoint now);
  void look_at(const Digest& request);
  void answer_waiters(const Digest& request, const Turn& turn);
  std::shared_ptr<Reservation> hold(const Digest& request, bool was_taken_over);
  void release(const Reservation& reservation);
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
  ClusterHealth health_;
  MissStreaks streaks_;
  // Each comes with the time at which it counts as slow.
  std::deque<std::pair<TimePoint, std::weak_ptr<Race>>> races_;

  std::unordered_map<Digest, Awaited, DigestHash> awaited_;
  std::unordered_map<Digest, Own, DigestHash> own_;
  // These have ended here, and are still renewed while their entries wait for the writer.
  std::list<Digest> ended_;
  // These were offered when they ended.
  SealedStore::Keys stale_offers_;
  // This counts the calls under way that accept an offer.
  size_t accepting_ = 0;
  // A back end may answer reads while its writes stall. Requests then race it, until it reserves in time
  // again.
  bool is_reserving_slow_ = false;
  TimePoint next_upkeep_;

  std::atomic<bool> in_upkeep_ = false;
  std::atomic<bool> is_offering_ = false;
  std::atomic<bool> looks_for_offers_ = false;

  // These give null or nothing if the cluster has no answer.
  BatchedCalls<std::shared_ptr<const ProbeLists>> lists_;
  BatchedCalls<std::shared_ptr<const Entry>> entries_;
  BatchedCalls<std::optional<bool>> reserving_;
  BatchedCalls<std::optional<ReservationState>> looks_;

  ReadAhead read_ahead_;
  Publisher publisher_;
  TaskThreads readers_{8};
  // Writes that stall must not take the threads of the reads.
  TaskThreads reservers_{8};
  TaskThreads upkeep_{1};
};

}  // namespace kcache::core
