#include "daemon/pool/worker_pool.hpp"

#include <algorithm>

#include "daemon/base/capacity.hpp"

namespace kcache::core {

WorkerPool::WorkerPool(const Settings& settings) : settings_(settings) {}

void WorkerPool::set_settings(const Settings& settings) {
  const Lock lock(mutex_);
  settings_ = settings;
  add_threads();
  changed_.notify_all();
}

void WorkerPool::add_threads() {
  while (!stopping_ && threads_.size() < std::min<size_t>(settings_.workers, running_.size() + queue_.size()))
    threads_.emplace_back([this] { serve(); });
}

void WorkerPool::submit(uid_t user, std::shared_ptr<Job> job, bool heavy) {
  const Lock lock(mutex_);
  if (stopping_) return;
  queue_.push(user, {std::move(job), heavy, 0});
  add_threads();

  changed_.notify_one();
}

void WorkerPool::cancel(uid_t user, const std::shared_ptr<Job>& job) {
  job->cancel();
  const Lock lock(mutex_);
  queue_.erase(user, {job, false, 0});
  changed_.notify_one();
}

WorkerPool::Load WorkerPool::load() const {
  const Lock lock(mutex_);
  return {running_.size(), queue_.size()};
}

bool WorkerPool::backlogged() const {
  const Lock lock(mutex_);
  return !queue_.empty() && (running_.size() + queue_.size() > settings_.workers || !can_start());
}

// A job that has been cancelled, or has had its answer, only waits for its worker to be gone.
bool WorkerPool::has_idle_workers(size_t count) const {
  const Lock lock(mutex_);
  const auto busy = std::ranges::count_if(running_, [](const Slot& slot) { return !slot.job->is_over(); });
  return static_cast<size_t>(busy) + queue_.size() + count <= settings_.workers;
}

void WorkerPool::stop() {
  std::vector<std::thread> threads;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    queue_ = {};
    for (const Slot& slot : running_) slot.job->cancel();
    threads.swap(threads_);
  }
  changed_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void WorkerPool::serve() {
  const Lock lock(mutex_);
  for (;;) {
    while (!stopping_ && !can_start()) changed_.wait(mutex_);
    if (stopping_) return;
    const auto slot = running_.insert(running_.end(), queue_.pop());
    if (can_start()) changed_.notify_one();
    const Settings settings = settings_;
    mutex_.unlock();
    slot->job->run(settings, [&](uint64_t resident) { return may_go_on(*slot, resident); });
    mutex_.lock();
    running_.erase(slot);
  }
}

uint64_t WorkerPool::reserved_bytes(const Slot& slot, uint64_t least) const {
  const uint64_t limit = memory_limit(settings_);
  const uint64_t expected = slot.heavy ? limit : std::min(least, limit);
  return std::max(slot.resident, expected);
}

bool WorkerPool::can_start() const {
  if (queue_.empty() || running_.size() >= settings_.workers) return false;
  uint64_t reserved = reserved_bytes(queue_.front(), default_compile_bytes);
  for (const Slot& slot : running_) reserved += reserved_bytes(slot, default_compile_bytes);
  return running_.empty() || reserved <= settings_.workers_memory;
}

bool WorkerPool::may_go_on(Slot& slot, uint64_t resident) {
  const Lock lock(mutex_);
  slot.resident = resident;
  if (slot.heavy || running_.size() == 1) return true;
  // Heavy jobs and older ones have priority. This job goes on if it fits into the memory that they leave.
  uint64_t reserved = 0;
  bool older = true;
  for (const Slot& other : running_) {
    if (older || other.heavy) reserved += reserved_bytes(other, 0);
    if (&other == &slot) older = false;
  }
  return reserved <= settings_.workers_memory;
}

}  // namespace kcache::core
