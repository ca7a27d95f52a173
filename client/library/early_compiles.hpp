#pragma once

#include <atomic>
#include <deque>

#include "client/library/engine.hpp"
#include "client/library/program.hpp"

namespace kcache::core {

// One compile that was started early. The helper thread only talks to the daemon, and whoever waits does the
// rest: NVRTC crashes if the process exits while a thread is inside it, and would hold up the helper's other
// work.
class EarlyCompile {
 public:
  EarlyCompile(std::shared_ptr<Engine> engine, Request request, bool bypasses_cache);

  // In a forked child there is nothing to wait for.
  bool is_ready() const { return stage_ != asked || generation_ != fork_generation(); }
  // In a forked child, where the helper thread is gone, this asks again. Null if memory ran out.
  ProgramHandle wait();

  // These two are for a blocking call that only borrows the helper's connection. The second stands in for
  // wait(). It gives the daemon's answer, and the request as it was sent.
  void ignore_working_directory() { directory_.clear(); }
  Result<Compiled> wait_for_answer(Request& sent);

  // With the daemon's answer. Only the first call counts.
  void finish(Result<Compiled> answer);

 private:
  friend class EarlyCompiles;
  enum Stage : int { asked, answered, concluding, concluded };

  Result<Compiled> conclude(std::optional<Result<Compiled>> answer);
  Result<> check_directory() const;

  const std::shared_ptr<Engine> engine_;
  const Request request_;
  const bool bypasses_cache_;
  // Empty if the request has no relative path to look for files in.
  std::string directory_;
  // The helper thread's own.
  Request sent_;

  // These change under state_mutex.
  std::atomic<unsigned> generation_ = fork_generation();
  std::atomic<Stage> stage_ = asked;
  std::optional<Result<Compiled>> answer_;
  ProgramHandle program_;
};

// The helper thread of one client. It runs while there is work, with all signals blocked.
class EarlyCompiles {
 public:
  Result<> start(const std::shared_ptr<EarlyCompile>& compile);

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
