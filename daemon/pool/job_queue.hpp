#pragma once

#include "daemon/pool/job.hpp"

namespace kcache::core {

// The queue in which jobs wait for a worker. The WorkerPool implements it, and the Cache owns that. The event
// loop calls it, so no call waits.
class JobQueue {
 public:
  virtual ~JobQueue() = default;

  // A job is `heavy` if it has been interrupted for lack of memory before: see WorkerPool.
  virtual void submit(uid_t user, std::shared_ptr<Job> job, bool heavy) = 0;
  // If the job has not started, its listener is never called.
  virtual void cancel(uid_t user, const std::shared_ptr<Job>& job) = 0;
  // Returns whether a queued job has to wait for another to end.
  virtual bool backlogged() const = 0;
  // Returns whether this many more jobs could start at once.
  virtual bool has_idle_workers(size_t count) const = 0;
};

}  // namespace kcache::core
