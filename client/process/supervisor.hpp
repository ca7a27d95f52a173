#pragma once

#include <csignal>
#include <functional>

#include "common/base/result.hpp"

namespace kcache::core {

// A shell exits with these when it cannot run a command.
inline constexpr int exit_command_not_executable = 126;
inline constexpr int exit_command_not_found = 127;

// Puts this thread's mask of signals back when it goes.
class SignalMaskKept {
 public:
  SignalMaskKept() { sigprocmask(SIG_SETMASK, nullptr, &usual_); }
  SignalMaskKept(const SignalMaskKept&) = delete;
  SignalMaskKept& operator=(const SignalMaskKept&) = delete;
  ~SignalMaskKept() { sigprocmask(SIG_SETMASK, &usual_, nullptr); }

  static void block_all() {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, nullptr);
  }

 private:
  sigset_t usual_{};
};

// Forks a child and returns its wait status. The child calls `execute`, which is to replace it with a
// program, or else to return the status to exit with. Each signal that is sent to this process reaches the
// child exactly once. Call this on the main thread, while all other threads block every signal.
Result<int> supervise(const std::function<int()>& execute);

// Makes this process end as the command did, given its wait status. If a signal killed the command, this
// raises the same signal. Otherwise it returns the status to exit with.
int end_like(int status);

}  // namespace kcache::core
