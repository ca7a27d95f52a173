#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "daemon/compiler/fair_queue.hpp"
#include "daemon/compiler/job.hpp"
#include "daemon/settings.hpp"

namespace kcache::core {

// Runs jobs, at most `workers` at once, taking turns between users. Thread-safe, and only stop() blocks.
//
// It keeps the workers together within `workers_memory`. Nobody knows in advance what a compile
// will need, so it watches them, and interrupts the youngest when they outgrow the budget. Submit
// that one again as `heavy`: it then waits until a whole compile's limit is free, and is left alone.
class WorkerPool {
 public:
  struct Load {
    size_t running = 0;
    size_t queued = 0;
  };

  explicit WorkerPool(const Settings& settings);
  ~WorkerPool() { stop(); }

  // For jobs that start from now on.
  void set_settings(const Settings& settings);

  void submit(uid_t user, std::shared_ptr<Job> job, bool heavy);

  // A job that had not started never reports.
  void cancel(uid_t user, const std::shared_ptr<Job>& job);

  Load load() const;

  // Whether a queued job has to wait for another to end.
  bool backlogged() const;

  // Cancels everything, and waits for the workers to be gone.
  void stop();

 private:
  struct Slot {
    bool operator==(const Slot& other) const { return job == other.job; }

    std::shared_ptr<Job> job;
    bool heavy = false;
    uint64_t resident = 0;
  };

  void add_threads();
  void serve();
  bool can_start() const;
  bool may_go_on(Slot& slot, uint64_t resident);
  uint64_t claim(const Slot& slot, uint64_t least) const;

  Settings settings_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  FairQueue<Slot> queue_;
  // Oldest first.
  std::list<Slot> running_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace kcache::core
