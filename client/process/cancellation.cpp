#include "client/process/cancellation.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <thread>

namespace kcache::core {
namespace {

thread_local CancelScope* innermost_scope = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> should_cancel)
    : should_cancel_(std::move(should_cancel)), outer_(std::exchange(innermost_scope, this)) {
  if (should_cancel_) next_question_ = std::chrono::steady_clock::now() + period;
}

CancelScope::~CancelScope() {
  innermost_scope = outer_;
}

bool CancelScope::can_cancel() {
  return innermost_scope != nullptr && innermost_scope->should_cancel_;
}

bool CancelScope::is_cancelled() {
  if (!can_cancel()) return false;
  CancelScope& scope = *innermost_scope;
  const auto now = std::chrono::steady_clock::now();
  if (!scope.is_cancelled_ && now >= scope.next_question_) {
    scope.next_question_ = now + period;
    scope.is_cancelled_ = scope.should_cancel_();
  }
  return scope.is_cancelled_;
}

std::chrono::milliseconds CancelScope::limit(std::chrono::milliseconds sleep) {
  return can_cancel() ? std::min(sleep, period) : sleep;
}

// std::atomic has no wait with a deadline, so these two functions use the futex themselves.
void Latch::open() {
  state_ = 1;
  syscall(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, INT_MAX);
}

bool Latch::wait(Deadline deadline) {
  while (!is_open()) {
    const auto now = std::chrono::steady_clock::now();
    if (now >= deadline || CancelScope::is_cancelled()) return false;
    const auto longest = CancelScope::limit(std::chrono::hours(1));
    const auto nanoseconds = std::min<std::chrono::nanoseconds>(deadline - now, longest).count();
    const timespec sleep{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
    syscall(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, 0, &sleep);
  }
  return true;
}

Result<> wait_for_room(const std::function<bool()>& has_room) {
  while (!has_room()) {
    if (CancelScope::is_cancelled()) return CancelScope::error();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return {};
}

}  // namespace kcache::core
