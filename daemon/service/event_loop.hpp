#pragma once

#include <grpcpp/alarm.h>
#include <grpcpp/completion_queue.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"
#include "common/base/text.hpp"
#include "daemon/base/task_threads.hpp"

namespace kcache::core {

inline grpc::Status status_of(const Error& error) {
  const auto status = [&](grpc::StatusCode code) { return grpc::Status(code, printable(error.message)); };
  switch (error.code) {
    case ErrorCode::invalid_argument: return status(grpc::StatusCode::INVALID_ARGUMENT);
    case ErrorCode::not_found: return status(grpc::StatusCode::NOT_FOUND);
    case ErrorCode::permission_denied: return status(grpc::StatusCode::PERMISSION_DENIED);
    case ErrorCode::over_limit: return status(grpc::StatusCode::RESOURCE_EXHAUSTED);
    case ErrorCode::unreachable: return status(grpc::StatusCode::UNAVAILABLE);
    default: return status(grpc::StatusCode::INTERNAL);
  }
}

// The calls that are still open when the daemon stops end with this status.
inline grpc::Status stopping_status() {
  return status_of({ErrorCode::unreachable, "kcached is stopping"});
}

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

  // Returns the tag for one gRPC operation. The loop calls `completion` and deletes it. Call it on the loop,
  // or before run().
  void* tag(Completion completion) {
    ++open_operations_;
    return new Completion(std::move(completion));
  }

  // Deletes a tag that gRPC has returned, or will never return. Call it on the loop only.
  void discard(void* tag) {
    --open_operations_;
    delete static_cast<Completion*>(tag);
  }

  void post(std::function<void()> task) override {
    const Lock lock(mutex_);
    if (!stopped_) enqueue(std::move(task));
  }

  // Runs `task` when the current event has been handled. Call it on the loop only.
  void defer(std::function<void()> task) { deferred_.push_back(std::move(task)); }

  // Makes the next tick come no later than `delay` from now. Call it on the loop only.
  void tick_within(Duration delay) {
    next_tick_ = std::min(next_tick_, std::chrono::steady_clock::now() + delay);
  }

  // Calls `tick` at least once a second. Returns after stop().
  void run(const std::function<void(TimePoint)>& tick) {
    // A completion may start another operation, and gRPC aborts if the queue has been shut down by then.
    while (!is_ending_ || open_operations_ > 0) {
      void* tag = nullptr;
      bool ok = false;
      const auto wait =
          std::chrono::ceil<std::chrono::microseconds>(next_tick_ - std::chrono::steady_clock::now());
      const auto status = queue_->AsyncNext(
          &tag, &ok, gpr_time_from_micros(std::max<int64_t>(wait.count(), 0), GPR_TIMESPAN));
      if (tag == &alarm_) {
        run_posted();
      } else if (status == grpc::CompletionQueue::GOT_EVENT) {
        (*static_cast<Completion*>(tag))(ok);
        discard(tag);
      }
      if (const auto now = std::chrono::steady_clock::now(); now >= next_tick_) {
        next_tick_ = now + std::chrono::seconds(1);
        tick(now);
      }
      while (!deferred_.empty()) {
        for (const auto& task : std::exchange(deferred_, {})) task();
      }
    }
    shut_down_queue();
  }

  // Makes run() return when no operation is left. Call it once gRPC's server has shut down. Tasks that were
  // posted before still run.
  void stop() {
    const Lock lock(mutex_);
    enqueue([this] { is_ending_ = true; });
    stopped_ = true;
  }

 private:
  void enqueue(std::function<void()> task) KCACHE_REQUIRES(mutex_) {
    posted_.push_back(std::move(task));
    if (posted_.size() == 1) alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), &alarm_);
  }

  // gRPC requires a queue to be read to its end after the shutdown, even an empty one.
  void shut_down_queue() {
    queue_->Shutdown();
    void* tag = nullptr;
    bool ok = false;
    while (queue_->Next(&tag, &ok)) {
    }
  }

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

  // Only the loop's own thread touches these.
  size_t open_operations_ = 0;
  bool is_ending_ = false;
  std::vector<std::function<void()>> deferred_;
  TimePoint next_tick_ = std::chrono::steady_clock::now();
};

}  // namespace kcache::core
