#pragma once

#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "daemon/base/settings.hpp"
#include "daemon/pool/fair_queue.hpp"
#include "daemon/pool/job_queue.hpp"

namespace kcache::core {

// Runs jobs on its own threads, at most `workers` at once, and lets the users take turns. The Cache owns it.
// It is thread-safe, and only stop() blocks.
//
// It keeps the workers together within `workers_memory`. The memory that a compile needs is not known in
// advance, so the pool watches the workers, and interrupts the newest job when they exceed the budget. Submit
// that job again as `heavy`. It then waits until a whole compile's limit is free, and is not interrupted for
// the sake of other jobs.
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
  // A slot holds a job that is queued or running. The pool owns it, and guards it with its mutex.
  struct Slot {
    bool operator==(const Slot& other) const { return job == other.job; }

    std::shared_ptr<Job> job;
    bool heavy = false;
    uint64_t resident = 0;
  };

  void add_threads() KCACHE_REQUIRES(mutex_);
  void serve();
  bool can_start() const KCACHE_REQUIRES(mutex_);
  bool may_go_on(Slot& slot, uint64_t resident);
  // Returns the memory that a job counts for. That is what it uses, but no less than the limit of one compile
  // for a heavy job, and no less than `least`, up to that limit, for any other.
  uint64_t reserved_bytes(const Slot& slot, uint64_t least) const KCACHE_REQUIRES(mutex_);

  mutable Mutex mutex_;
  Condition changed_;
  Settings settings_ KCACHE_GUARDED_BY(mutex_);
  FairQueue<Slot> queue_ KCACHE_GUARDED_BY(mutex_);
  // The oldest comes first.
  std::list<Slot> running_ KCACHE_GUARDED_BY(mutex_);
  bool stopping_ KCACHE_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
