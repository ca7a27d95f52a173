#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace kcache::core {

// Somewhere that runs tasks. `post` may be called from any thread, and never runs the task itself.
class Executor {
 public:
  virtual ~Executor() = default;
  virtual void post(std::function<void()> task) = 0;
};

// Threads for work that blocks.
class TaskThreads final : public Executor {
 public:
  explicit TaskThreads(size_t count);
  ~TaskThreads() override { stop(); }

  void post(std::function<void()> task) override;

  // Finishes what was posted. Later tasks are dropped.
  void stop();

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace kcache::core
