#include "daemon/base/task_threads.hpp"

namespace kcache::core {

TaskThreads::TaskThreads(size_t count) {
  for (size_t index = 0; index < count; ++index) threads_.emplace_back([this] { run(); });
}

void TaskThreads::post(std::function<void()> task) {
  {
    const Lock lock(mutex_);
    if (stopping_) return;
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void TaskThreads::stop() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

std::function<void()> TaskThreads::take() {
  const Lock lock(mutex_);
  while (!stopping_ && tasks_.empty()) changed_.wait(mutex_);
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

void TaskThreads::run() {
  while (const std::function<void()> task = take()) task();
}

}  // namespace kcache::core
