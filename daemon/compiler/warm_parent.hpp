#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/architecture.hpp"
#include "common/descriptor.hpp"
#include "common/digest.hpp"
#include "common/probe.hpp"
#include "daemon/worker/messages.hpp"

namespace kcache::core {

// Owns one kcache-worker process that has a toolkit loaded and forks workers. Its workers die with
// it. Thread-safe; every call blocks, for a bounded time. It may run a user's library, so its answers are not
// trusted.
class WarmParent {
 public:
  struct Worker {
    pid_t pid = 0;
    Descriptor socket;
  };

  // The parent checks `libraries` against `key` before it loads them.
  static Result<std::shared_ptr<WarmParent>> start(const std::string& executable, Tool tool, bool is_trusted,
                                                   const Digest& key,
                                                   const std::vector<std::string>& libraries);

  WarmParent(pid_t pid, Descriptor socket) : pid_(pid), socket_(std::move(socket)) {}
  ~WarmParent();

  const CompilerInfo& compiler() const { return compiler_; }
  bool alive();
  // Whether nothing has written to the libraries, which it has mapped, since it checked them.
  bool is_intact() const;

  Result<Worker> fork_worker(uint64_t memory_limit, uint32_t nice, int pch);

  // Kills the worker if it still runs, and gives its wait status. Nothing if the parent has died.
  std::optional<int> reap(pid_t worker);

 private:
  std::optional<int64_t> ask(const ParentCommand& command, std::vector<int> attached);

  const pid_t pid_;
  CompilerInfo compiler_;
  std::vector<std::pair<std::string, FileSignature>> libraries_;
  std::mutex mutex_;
  // Closed once the parent has failed to answer.
  Descriptor socket_;
};

}  // namespace kcache::core
