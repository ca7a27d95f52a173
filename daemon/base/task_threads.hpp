#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "common/base/mutex.hpp"

namespace kcache::core {

// An interface to something that runs tasks: the event loop, or a TaskThreads. Those who post only borrow it.
// post() may be called from any thread, and only queues the task.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void post(std::function<void()> task) = 0;
};

// Runs `work` on `threads`, and then gives its result to `done` on `loop`. `done` is moved and never copied,
// so whatever it owns is released on the loop.
template <typename Work, typename Done>
void run_off_loop(Executor& threads, Executor& loop, Work work, Done done) {
  threads.post([&loop, work = std::move(work), done = std::move(done)]() mutable {
    loop.post([result = work(), done = std::move(done)]() mutable { done(std::move(result)); });
  });
}

// This is how a callback finds out whether its owner is still there. The result does nothing once the owner
// is gone, and otherwise keeps it alive during the call. Only work that must be finished holds its owner all
// along.
template <typename Callback>
auto if_alive(std::weak_ptr<const void> owner, Callback callback) {
  return [owner = std::move(owner), callback = std::move(callback)](auto&&... arguments) mutable {
    if (const auto held = owner.lock()) callback(std::forward<decltype(arguments)>(arguments)...);
  };
}

// A fixed number of threads that run tasks which may block. Any thread may call post(), but only the owner
// calls stop(), and never from a task.
class TaskThreads final : public Executor {
 public:
  explicit TaskThreads(size_t count);
  ~TaskThreads() override { stop(); }

  void post(std::function<void()> task) override;

  // Waits for the tasks that were already posted. Later tasks are dropped.
  void stop();

 private:
  void run();

  // Waits for the next task. Returns an empty function once there will be no more.
  std::function<void()> take();

  Mutex mutex_;
  Condition changed_;
  std::deque<std::function<void()>> tasks_ KCACHE_GUARDED_BY(mutex_);
  bool stopping_ KCACHE_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace kcache::core
