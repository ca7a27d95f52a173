#pragma once

#include <atomic>
#include <chrono>
#include <functional>

#include "common/base/result.hpp"

namespace kcache::core {

// While a CancelScope lives, every wait of its thread asks its function from time to time whether to give up.
// Scopes may be nested, and only the innermost one counts.
class CancelScope {
 public:
  // A wait that can be cancelled wakes at least this often.
  static constexpr std::chrono::milliseconds period{20};

  // An empty function never cancels.
  explicit CancelScope(std::function<bool()> should_cancel);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  static bool can_cancel();
  // Asks the function at most once in each period, and not at all in the first one, so a hit does not pay for
  // it. Once this has returned true, it always does in that scope.
  static bool is_cancelled();
  // Returns how long a wait may sleep before it must call is_cancelled() again.
  static std::chrono::milliseconds limit(std::chrono::milliseconds sleep);
  static Error error() { return {ErrorCode::cancelled, "the request was cancelled"}; }

 private:
  const std::function<bool()> should_cancel_;
  CancelScope* const outer_;
  std::chrono::steady_clock::time_point next_question_;
  bool is_cancelled_ = false;
};

// A Latch lets threads wait until one thread opens it. It takes no lock, so a forked child can use and
// destroy it whatever its parent's threads were doing.
class Latch {
 public:
  using Deadline = std::chrono::steady_clock::time_point;

  void open();
  bool is_open() const { return state_ != 0; }
  // Returns false if the deadline has come, or if this thread's CancelScope has cancelled the wait.
  bool wait(Deadline deadline = Deadline::max());

 private:
  std::atomic<int> state_ = 0;
};

// Sleeps until `has_room` returns true. It fails only if this thread's CancelScope cancels the wait.
Result<> wait_for_room(const std::function<bool()>& has_room);

}  // namespace kcache::core
