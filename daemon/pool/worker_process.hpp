#pragma once

#include "daemon/pool/snapshot_process.hpp"

namespace kcache::core {

// The process that runs one job's compile. If the worker pauses, that is from then on the child which it has
// forked. The destructor kills and reaps the process.
class WorkerProcess {
 public:
  // `from` is the snapshot that has forked the worker, or null for the warm parent.
  WorkerProcess(std::shared_ptr<WarmParent> root, std::shared_ptr<SnapshotProcess> from, ForkedWorker forked);
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;
  ~WorkerProcess();

  pid_t pid() const { return pid_; }
  bool is_stopped() const;

  // The worker says that it has paused, and that `child` goes on. Returns false if that cannot be so.
  bool follow_pause(pid_t child);
  // Returns the snapshot that the worker has become, and whom it fits. It does so only once, and returns null
  // if there is none or if it is not ready within the time.
  std::pair<std::shared_ptr<SnapshotProcess>, SnapshotFit> take_snapshot(std::chrono::milliseconds timeout);

  // Returns the wait status, or nothing if the process's parent has died.
  std::optional<int> reap();

 private:
  const std::shared_ptr<WarmParent> root_;
  // This is the parent of the process. It is null for the warm parent.
  std::shared_ptr<SnapshotProcess> parent_;
  pid_t pid_;
  Descriptor snapshot_socket_;
  bool awaits_fit_ = false;
  bool is_reaped_ = false;
};

}  // namespace kcache::core
