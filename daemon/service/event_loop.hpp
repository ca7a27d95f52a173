#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "daemon/task_threads.hpp"

namespace kcache::core {

// The one thread that runs gRPC's completions and the cache. A hit is read, looked up and written
// without a lock or a change of thread.
//
// This is gRPC's completion-queue API and not its callback API, whose threads sleep for 100 ms
// after each idle second (gRPC 1.51), and keep a request to a quiet daemon waiting meanwhile.
class EventLoop final : public Executor {
 public:
  using Clock = std::chrono::steady_clock;
  using Completion = std::function<void(bool ok)>;

  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue) : queue_(std::move(queue)) {}

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

  // For one gRPC operation. The loop calls `completion` and deletes it.
  static void* tag(Completion completion) { return new Completion(std::move(completion)); }

  void post(std::function<void()> task) override {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    posted_.push_back(std::move(task));
    if (posted_.size() == 1) alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
  }

  // From the loop: runs `task` when the current event has been handled.
  void defer(std::function<void()> task) { deferred_.push_back(std::move(task)); }

  // From the loop: the next tick comes no later than this.
  void tick_within(Clock::duration delay) { next_tick_ = std::min(next_tick_, Clock::now() + delay); }

  // Calls `tick` at least once a second. Returns after stop().
  void run(const std::function<void(Clock::time_point)>& tick) {
    for (;;) {
      void* tag = nullptr;
      bool ok = false;
      const auto wait = std::chrono::ceil<std::chrono::microseconds>(next_tick_ - Clock::now());
      const auto status = queue_->AsyncNext(
          &tag, &ok, gpr_time_from_micros(std::max<int64_t>(wait.count(), 0), GPR_TIMESPAN));
      if (status == grpc::CompletionQueue::SHUTDOWN) return;
      if (tag == &alarm_) {
        run_posted();
      } else if (status == grpc::CompletionQueue::GOT_EVENT) {
        (*std::unique_ptr<Completion>(static_cast<Completion*>(tag)))(ok);
      }
      if (const auto now = Clock::now(); now >= next_tick_) {
        next_tick_ = now + std::chrono::seconds(1);
        tick(now);
      }
      while (!deferred_.empty()) {
        for (const auto& task : std::exchange(deferred_, {})) task();
      }
    }
  }

  // From any thread, once the server has shut down. What was posted before still runs.
  void stop() {
    post([this] { queue_->Shutdown(); });
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }

 private:
  void run_posted() {
    std::unique_lock lock(mutex_);
    const auto tasks = std::exchange(posted_, {});
    lock.unlock();
    for (const auto& task : tasks) task();
  }

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  grpc::Alarm alarm_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  bool stopped_ = false;

  std::vector<std::function<void()>> deferred_;
  Clock::time_point next_tick_ = Clock::now();
};

}  // namespace kcache::core
