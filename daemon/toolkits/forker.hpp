#pragma once

#include <sys/types.h>

#include <atomic>
#include <optional>

#include "common/base/mutex.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// A process that has just been forked, and the daemon's ends of its sockets.
struct ForkedWorker {
  pid_t pid = 0;
  Descriptor socket;
  // Only a worker that may pause has this.
  Descriptor snapshot_socket;
};

// Sends commands to a process that forks workers: a warm parent or a snapshot. That process may run a user's
// library or source, so its answers are not trusted. It is thread-safe, and every call that is not const may
// block, for a bounded time.
class Forker {
 public:
  // Says how a worker is to be started.
  struct Order {
    bool operator==(const Order&) const = default;

    uint64_t memory_limit = 0;
    // This is added to the daemon's own nice value.
    uint32_t nice = 0;
    bool may_pause = false;
  };

  // `group` is the process group of the warm parent, which has all of its descendants.
  Forker(pid_t pid, pid_t group, Descriptor socket);

  pid_t pid() const { return pid_; }
  pid_t group() const { return group_; }
  bool is_alive() const;

  // Returns the spare worker if it was made for an equal order, and else a new one.
  Result<ForkedWorker> take_worker(const Order& order);
  // Forks a worker for the next compile, which warms its memory while it waits.
  void prepare_spare(const Order& order);
  void drop_spare();
  bool has_spare() const { return has_spare_; }
  // Kills the worker if it still runs, and returns its wait status. Returns nothing if this process has died.
  std::optional<int> reap(pid_t worker);

 private:
  Result<ForkedWorker> fork_worker(const Order& order, bool is_spare);
  bool is_own(pid_t worker) const;
  // Sends a command and returns the answer. If there is none, it kills the process and all its workers.
  std::optional<int64_t> ask(const ParentCommand& command, std::vector<int> attached);

  const pid_t pid_;
  const pid_t group_;
  // It is shut down once the process has failed to answer.
  const Descriptor socket_;
  // This keeps each command together with its answer.
  Mutex mutex_;

  Mutex spare_mutex_;
  std::optional<ForkedWorker> spare_ KCACHE_GUARDED_BY(spare_mutex_);
  Order spare_order_ KCACHE_GUARDED_BY(spare_mutex_);
  std::atomic<bool> has_spare_ = false;
};

// Makes two connected Unix sockets of this type.
Result<std::pair<Descriptor, Descriptor>> socket_pair(int type);

// Returns the process id of a process's parent, or zero if /proc does not tell.
pid_t parent_of(pid_t process);

}  // namespace kcache::core
