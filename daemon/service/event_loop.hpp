#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>

#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "common/base/clock.hpp"
#include "daemon/base/task_threads.hpp"

namespace kcache::core {

// Runs gRPC's completions and the cache on one thread, so that a hit is read, looked up and written without a
// lock or a change of thread. The Server owns it, and calls run() on a thread of its own. Any thread may call
// post() and stop().
//
// It uses gRPC's completion-queue API. The threads of the callback API sleep for 100 ms after each idle
// second (gRPC 1.51), and a request to a quiet daemon would have to wait for them.
class EventLoop final : public Executor {
 public:
  using Completion = std::function<void(bool ok)>;

  explicit EventLoop(std::unique_ptr<grpc::ServerCompletionQueue> queue) : queue_(std::move(queue)) {}

  grpc::ServerCompletionQueue* queue() { return queue_.get(); }

  // Returns the tag for one gRPC operation. The loop calls `completion` and deletes it.
  static void* tag(Completion completion) { return new Completion(std::move(completion)); }

  void post(std::function<void()> task) override {
    const Lock lock(mutex_);
    if (stopped_) return;
    posted_.push_back(std::move(task));
    if (posted_.size() == 1) alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
  }

  // Runs `task` when the current event has been handled. Call it on the loop only.
  void defer(std::function<void()> task) { deferred_.push_back(std::move(task)); }

  // Makes the next tick come no later than `delay` from now. Call it on the loop only.
  void tick_within(Duration delay) {
    next_tick_ = std::min(next_tick_, std::chrono::steady_clock::now() + delay);
  }

  // Calls `tick` at least once a second. Returns after stop().
  void run(const std::function<void(TimePoint)>& tick) {
    for (;;) {
      void* tag = nullptr;
      bool ok = false;
      const auto wait =
          std::chrono::ceil<std::chrono::microseconds>(next_tick_ - std::chrono::steady_clock::now());
      const auto status = queue_->AsyncNext(
          &tag, &ok, gpr_time_from_micros(std::max<int64_t>(wait.count(), 0), GPR_TIMESPAN));
      if (status == grpc::CompletionQueue::SHUTDOWN) return;
      if (tag == &alarm_) {
        run_posted();
      } else if (status == grpc::CompletionQueue::GOT_EVENT) {
        const std::unique_ptr<Completion> completion(static_cast<Completion*>(tag));
        (*completion)(ok);
      }
      if (const auto now = std::chrono::steady_clock::now(); now >= next_tick_) {
        next_tick_ = now + std::chrono::seconds(1);
        tick(now);
      }
      while (!deferred_.empty()) {
        for (const auto& task : std::exchange(deferred_, {})) task();
      }
    }
  }

  // Makes run() return. Call it once gRPC's server has shut down. Tasks that were posted before still run.
  void stop() {
    post([this] { queue_->Shutdown(); });
    const Lock lock(mutex_);
    stopped_ = true;
  }

 private:
  void run_posted() {
    std::vector<std::function<void()>> tasks;
    {
      const Lock lock(mutex_);
      tasks.swap(posted_);
    }
    for (const auto& task : tasks) task();
  }

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  grpc::Alarm alarm_;
  Mutex mutex_;
  std::vector<std::function<void()>> posted_ KCACHE_GUARDED_BY(mutex_);
  bool stopped_ KCACHE_GUARDED_BY(mutex_) = false;

  // Only the loop's own thread touches these two.
  std::vector<std::function<void()>> deferred_;
  TimePoint next_tick_ = std::chrono::steady_clock::now();
};

}  // namespace kcache::core
