#pragma once

#include <deque>
#include <functional>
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
