#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

// A warm parent and a snapshot both fork workers on the daemon's commands, through these functions.
namespace kcache::core {

// Acts like fork(). The child is killed when this process ends.
pid_t fork_dependent();

// Describes the worker that serve_commands() has returned in.
struct NewWorker {
  uint64_t memory_limit = 0;
  bool may_pause = false;
  bool is_spare = false;
};

// Serves the commands on `worker_socket`, and exits when the daemon closes that. It returns only in each
// worker that it forks. The worker has its sockets in place, and must enter its sandbox next.
NewWorker serve_commands();

}  // namespace kcache::core
