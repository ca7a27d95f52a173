#pragma once

#include <atomic>
#include <deque>

#include "client/library/engine.hpp"
#include "client/library/program.hpp"

namespace kcache::core {

// One compile that was started early.
class EarlyCompile {
 public:
  EarlyCompile(std::shared_ptr<Engine> engine, Request request)
      : engine_(std::move(engine)), request_(std::move(request)), sent_(request_) {}

  // In a forked child there is nothing to wait for.
  bool is_ready() const { return stage_ == ready || generation_ != fork_generation(); }
  // In a forked child, where the helper thread is gone, this does the work itself.
  ProgramHandle wait();
  // Nobody will wait. A compile in this process is not begun, and is waited for if it has been: the
  // process may be about to exit, and NVRTC would crash.
  void abandon();

  // With the daemon's answer. Only the first call counts.
  void finish(Result<Compiled> answer);

 private:
  friend class EarlyCompiles;
  enum Stage : int { waiting, concluding, ready, abandoned };

  const std::shared_ptr<Engine> engine_;
  const Request request_;
  const unsigned generation_ = fork_generation();
  // The helper thread's own.
  Request sent_;
  std::atomic<Stage> stage_ = waiting;
  ProgramHandle program_;
};

// The helper thread of one client. It runs while there is work, with all signals blocked.
class EarlyCompiles {
 public:
  Result<> start(const std::shared_ptr<EarlyCompile>& compile, bool bypasses_cache);

 private:
  struct Shift;
  static void work(const std::shared_ptr<Shift>& shift, const std::shared_ptr<Engine>& engine);

  // Under state_mutex.
  std::shared_ptr<Shift> shift_;
};

}  // namespace kcache::core

struct kcache_pending {
  std::shared_ptr<kcache::core::EarlyCompile> compile;
};
