#include "daemon/compiler/worker_pool.hpp"

#include <algorithm>

#include "daemon/capacity.hpp"

namespace kcache::core {
WorkerPool::WorkerPool(const Settings& settings) : settings_(settings) {}

void WorkerPool::set_settings(const Settings& settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
  add_threads();
  changed_.notify_all();
}

void WorkerPool::add_threads() {
  while (!stopping_ && threads_.size() < std::min<size_t>(settings_.workers, running_.size() + queue_.size()))
    threads_.emplace_back([this] { serve(); });
}

void WorkerPool::submit(uid_t user, std::shared_ptr<Job> job, bool heavy) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return;
  queue_.push(user, {std::move(job), heavy, 0});
  add_threads();

  changed_.notify_one();
}

void WorkerPool::cancel(uid_t user, const std::shared_ptr<Job>& job) {
  job->cancel();
  const std::lock_guard lock(mutex_);
  queue_.erase(user, {job, false, 0});
  changed_.notify_one();
}

WorkerPool::Load WorkerPool::load() const {
  const std::lock_guard lock(mutex_);
  return {running_.size(), queue_.size()};
}

bool WorkerPool::backlogged() const {
  const std::lock_guard lock(mutex_);
  return !queue_.empty() && (running_.size() + queue_.size() > settings_.workers || !can_start());
}

void WorkerPool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    queue_ = {};
    for (const Slot& slot : running_) slot.job->cancel();
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WorkerPool::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] { return stopping_ || can_start(); });
    if (stopping_) return;
    const auto slot = running_.insert(running_.end(), queue_.pop());
    if (can_start()) changed_.notify_one();
    const Settings settings = settings_;
    lock.unlock();
    slot->job->run(settings, [&](uint64_t resident) { return may_go_on(*slot, resident); });
    lock.lock();
    running_.erase(slot);
  }
}

uint64_t WorkerPool::claim(const Slot& slot, uint64_t least) const {
  return std::max(slot.resident,
                  slot.heavy ? memory_limit(settings_) : std::min(least, memory_limit(settings_)));
}

bool WorkerPool::can_start() const {
  if (queue_.empty() || running_.size() >= settings_.workers) return false;
  uint64_t claimed = claim(queue_.front(), usual_compile_bytes);
  for (const Slot& slot : running_) claimed += claim(slot, usual_compile_bytes);
  return running_.empty() || claimed <= settings_.workers_memory;
}

bool WorkerPool::may_go_on(Slot& slot, uint64_t resident) {
  const std::lock_guard lock(mutex_);
  slot.resident = resident;
  if (slot.heavy || running_.size() == 1) return true;
  // Heavy jobs and older ones come first. This one goes on if it fits behind them.
  uint64_t claimed = 0;
  bool older = true;
  for (const Slot& other : running_) {
    if (older || other.heavy) claimed += claim(other, 0);
    older = older && &other != &slot;
  }
  return claimed <= settings_.workers_memory;
}

}  // namespace kcache::core
