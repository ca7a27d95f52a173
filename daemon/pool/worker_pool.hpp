#pragma once

#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "daemon/base/settings.hpp"
#include "daemon/pool/fair_queue.hpp"
#include "daemon/pool/job_queue.hpp"

namespace kcache::core {

// Runs jobs on its own threads, at most `workers` at once, and lets the users take turns. It is thread-safe,
// and only stop() blocks.
//
// It keeps the workers together within `workers_memory`. The memory that a compile needs is not known in
// advance, so the pool watches the workers, and interrupts the newest job when they exceed the budget. Submit
// that job again as `heavy`. It then waits until a whole compile's limit is free, and is not interrupted for
// the sake of other jobs. Those go on starting meanwhile, in whatever memory is not in use.
class WorkerPool final : public JobQueue {
 public:
  struct Load {
    size_t running = 0;
    size_t queued = 0;
  };

  explicit WorkerPool(const Settings& settings);
  ~WorkerPool() override { stop(); }

  // A job that is already running keeps the settings with which it started.
  void set_settings(const Settings& settings);

  void submit(uid_t user, std::shared_ptr<Job> job, bool heavy) override;
  void cancel(uid_t user, const std::shared_ptr<Job>& job) override;
  bool backlogged() const override;
  bool has_idle_workers(size_t count) const override;
  Load load() const;

  // Cancels everything, and waits for the workers to be gone.
  void stop();

 private:
  // A slot holds a job that is queued or running.
  struct Slot {
    std::shared_ptr<Job> job;
    bool heavy = false;
    // This is when the job was queued, and then when it started.
    TimePoint since = {};
    uint64_t resident = 0;
  };

  void add_threads() KCACHE_REQUIRES(mutex_);
  void serve();
  size_t queued() const KCACHE_REQUIRES(mutex_) { return queue_.size() + heavy_queue_.size(); }
  bool can_start_heavy() const KCACHE_REQUIRES(mutex_);
  bool can_start() const KCACHE_REQUIRES(mutex_);
  bool may_go_on(Slot& slot, uint64_t resident);
  // Returns what a job uses, but no less than what a compile is expected to grow to.
  uint64_t expected_bytes(const Slot& slot) const KCACHE_REQUIRES(mutex_);

  mutable Mutex mutex_;
  Condition changed_;
  Settings settings_ KCACHE_GUARDED_BY(mutex_);
  FairQueue<const Job*, Slot> queue_ KCACHE_GUARDED_BY(mutex_);
  FairQueue<const Job*, Slot> heavy_queue_ KCACHE_GUARDED_BY(mutex_);
  // The oldest comes first.
  std::list<Slot> running_ KCACHE_GUARDED_BY(mutex_);
  bool stopping_ KCACHE_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
