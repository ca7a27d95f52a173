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
// Returns whether this is a thread of the library's own, and not one of the program's.
bool is_background_thread();
// Returns whether an exit() has begun to wait for the calls of run_before_exit().
bool is_process_exiting();

// Calls a function that uses one of NVIDIA's compiler libraries, and passes on what it throws. NVRTC crashes
// if the process exits while another thread is inside it. So exit() waits for the calls that background
// threads have made. Such a call runs on a new thread, where the caller's CancelScope does not apply. Returns
// false, without a call, if this is a background thread and the process is exiting already.
[[nodiscard]] bool run_before_exit(const std::function<void()>& use_compiler);

// Waits for those calls, and refuses later ones. Only an exit handler may call this. An exit() on the main
// thread calls it before any handler.
void wait_for_background_compilers();

}  // namespace kcache::core
