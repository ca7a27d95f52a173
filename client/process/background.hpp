#pragma once

#include <functional>

#include "common/base/result.hpp"

// These functions run work on threads of the library's own. Any thread may call them.
namespace kcache::core {

// A client has at most this many requests under way that nobody waits for, and this many tasks fill a
// process's background queue.
inline constexpr size_t max_started_requests = 4096;

// Starts a detached thread that never receives the program's signals.
Result<> start_thread(std::function<void()> work);

// Queues a task, which must not throw, for one of a few threads. A thread ends when the queue is empty. A
// forked child starts with an empty queue.
Result<> run_in_background(std::function<void()> task);
// Waits while the queue is full. A call that adds work which nobody waits for does this first.
Result<> wait_for_room_in_background();
bool is_background_thread();

// NVRTC crashes if the process exits while another thread is inside it. So exit() waits until every ExitDelay
// is gone, and none can be made after that. It is a local variable of a task that calls a compiler.
class ExitDelay {
 public:
  ExitDelay();
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

  // Returns false if the process is exiting already.
  explicit operator bool() const { return is_held_; }

 private:
  bool is_held_ = false;
};

}  // namespace kcache::core
