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
  while (!stopping_ && threads_.size() < std::min<size_t>(settings_.workers, running_.size() + queued()))
    threads_.emplace_back([this] { serve(); });
}

void WorkerPool::submit(uid_t user, std::shared_ptr<Job> job, bool heavy) {
  const Lock lock(mutex_);
  if (stopping_) return;
  const Job* key = job.get();
  (heavy ? heavy_queue_ : queue_).push(user, key, {std::move(job), heavy, std::chrono::steady_clock::now()});
  add_threads();

  changed_.notify_one();
}

void WorkerPool::cancel(uid_t user, const std::shared_ptr<Job>& job) {
  job->cancel();
  const Lock lock(mutex_);
  for (auto* queue : {&queue_, &heavy_queue_}) queue->erase(user, job.get());
  changed_.notify_one();
}

WorkerPool::Load WorkerPool::load() const {
  const Lock lock(mutex_);
  return {running_.size(), queued()};
}

bool WorkerPool::backlogged() const {
  const Lock lock(mutex_);
  return queued() > 0 && (running_.size() + queued() > settings_.workers || !can_start());
}

// A job that has been cancelled, or has had its answer, only waits for its worker to be gone.
bool WorkerPool::has_idle_workers(size_t count) const {
  const Lock lock(mutex_);
  const auto busy = std::ranges::count_if(running_, [](const Slot& slot) { return !slot.job->is_over(); });
  return static_cast<size_t>(busy) + queued() + count <= settings_.workers;
}

void WorkerPool::stop() {
  std::vector<std::thread> threads;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    queue_ = {};
    heavy_queue_ = {};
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
    const auto slot = running_.insert(running_.end(), can_start_heavy() ? heavy_queue_.pop() : queue_.pop());
    slot->since = std::chrono::steady_clock::now();
    if (can_start()) changed_.notify_one();
    const Settings settings = settings_;
    mutex_.unlock();
    slot->job->run(settings, [&](uint64_t resident) { return may_go_on(*slot, resident); });
    mutex_.lock();
    running_.erase(slot);
  }
}

uint64_t WorkerPool::expected_bytes(const Slot& slot) const {
  return std::max(slot.resident, std::min(default_compile_bytes, memory_limit(settings_)));
}

// Jobs that have started since it was queued do not count, or they could keep it waiting for ever. They are
// interrupted if it needs their memory.
bool WorkerPool::can_start_heavy() const {
  if (heavy_queue_.empty()) return false;
  uint64_t reserved = 0;
  for (const Slot& slot : running_) {
    if (slot.heavy) {
      reserved += memory_limit(settings_);
    } else if (slot.since < heavy_queue_.front().since) {
      reserved += expected_bytes(slot);
    }
  }
  return reserved + memory_limit(settings_) <= settings_.workers_memory;
}

bool WorkerPool::can_start() const {
  if (running_.size() >= settings_.workers) return false;
  if (can_start_heavy()) return true;
  if (queue_.empty()) return false;
  uint64_t reserved = expected_bytes(queue_.front());
  for (const Slot& slot : running_) reserved += expected_bytes(slot);
  return reserved <= settings_.workers_memory;
}

bool WorkerPool::may_go_on(Slot& slot, uint64_t resident) {
  const Lock lock(mutex_);
  slot.resident = resident;
  if (slot.heavy || running_.size() == 1) return true;
  // Heavy jobs and older ones have priority. This job goes on if it fits into the memory that they leave.
  uint64_t used = 0;
  bool older = true;
  for (const Slot& other : running_) {
    if (older || other.heavy) used += other.resident;
    if (&other == &slot) older = false;
  }
  return used <= settings_.workers_memory;
}

}  // namespace kcache::core
