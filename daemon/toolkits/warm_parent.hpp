#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/digest.hpp"
#include "common/base/mutex.hpp"
#include "common/binary/architecture.hpp"
#include "common/files/probe.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/tool.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// Controls one kcache-worker process, the parent, which has a toolkit loaded and forks workers. The workers
// die with the parent. The parent may run a user's library, so its answers are not trusted.
//
// Its Toolkit owns it, and shares it with the jobs that are running. It is thread-safe, and the threads of
// the WorkerPool make most calls. A call may block, for a bounded time.
class WarmParent {
 public:
  struct Worker {
    pid_t pid = 0;
    Descriptor socket;
  };

  // The parent checks `libraries` against `key` before it loads them.
  static Result<std::shared_ptr<WarmParent>> start(const std::string& executable, const Tool& tool,
                                                   bool is_trusted, const Digest& key,
                                                   const std::vector<std::string>& libraries);

  WarmParent(pid_t pid, Descriptor socket) : pid_(pid), socket_(std::move(socket)) {}
  ~WarmParent();

  const CompilerInfo& compiler() const { return compiler_; }
  bool alive();
  // Returns whether the libraries that the parent has mapped are unmodified since it checked them.
  bool is_intact() const;

  // `nice` is added to the daemon's own nice value. `pch` is the descriptor of a precompiled header, or -1.
  Result<Worker> fork_worker(uint64_t memory_limit, uint32_t nice, int pch);

  // Kills the worker if it still runs, and returns its wait status. Returns nothing if the parent has died.
  std::optional<int> reap(pid_t worker);

 private:
  // Sends a command and returns the answer. If there is none, it kills the parent and all its workers.
  std::optional<int64_t> ask(const ParentCommand& command, std::vector<int> attached);

  const pid_t pid_;
  CompilerInfo compiler_;
  std::vector<std::pair<std::string, FileSignature>> libraries_;
  Mutex mutex_;
  // This is closed once the parent has failed to answer.
  Descriptor socket_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
