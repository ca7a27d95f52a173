#pragma once

#include <atomic>
#include <memory>

#include "daemon/base/settings.hpp"
#include "daemon/toolkits/warm_parent.hpp"

namespace kcache::core {

// Returns the bytes that a process has in memory, without the pages of the compiler itself, which all share.
uint64_t resident_bytes(pid_t process);
// Returns the memory that one compile may use: its own limit, or that of all workers if that is lower.
uint64_t memory_limit(const Settings& settings);

// Controls a worker that has paused, and now forks other workers. It dies with the warm parent or snapshot
// from which it was forked itself.
//
// A job makes it. The table of snapshots, the jobs that use it and the snapshots that were forked from it own
// it together. It is thread-safe. The destructor blocks for a short time.
class SnapshotProcess {
 public:
  // `origin` is null if the warm parent has forked it.
  SnapshotProcess(pid_t pid, Descriptor socket, const std::shared_ptr<WarmParent>& root,
                  std::shared_ptr<SnapshotProcess> origin);
  ~SnapshotProcess();

  Forker& forker() { return forker_; }
  bool is_alive() const { return !root_.expired() && forker_.is_alive(); }
  bool descends_from(const std::shared_ptr<WarmParent>& parent) const { return root_.lock() == parent; }
  // Returns how many snapshots lie between it and the warm parent.
  int depth() const { return origin_ ? origin_->depth() + 1 : 0; }

  // Waits this long for the process to say whom it fits. Returns nothing if it has not yet. Only the job that
  // has made it calls this, and until it has the answer nothing else may be asked.
  std::optional<SnapshotFit> await_fit(std::chrono::milliseconds timeout);
  // A spare worker takes as much again.
  uint64_t bytes() const { return bytes_; }

 private:
  const int socket_;
  Forker forker_;
  const std::weak_ptr<WarmParent> root_;
  const std::shared_ptr<SnapshotProcess> origin_;
  std::atomic<uint64_t> bytes_ = 0;
};

}  // namespace kcache::core
