#pragma once

#include <atomic>
#include <future>
#include <system_error>
#include <thread>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"
#include "common/base/units.hpp"

namespace kcache::core {

// Puts a time limit on calls that cannot be interrupted, such as those to a file server that has gone away.
// Each runs on a thread of its own, which is left behind when its time is up. While any such thread is still
// stuck, no new one is started. Any thread may call it.
class BoundedCalls {
 public:
  // The work calls this to say that it has come further, and is about to move so many bytes.
  using Progress = std::function<void(uint64_t bytes)>;

  BoundedCalls(std::string what, std::chrono::milliseconds timeout)
      : what_(std::move(what)), timeout_(timeout) {}

  // `work` may outlive this call and this object, so it must own all that it uses.
  template <typename T>
  Result<T> call(std::function<Result<T>(const Progress&)> work) {
    const Error silence{ErrorCode::unreachable,
                        what_ + " has not answered within " + format_duration(timeout_)};
    if (stuck_.use_count() > 1) return silence;
    const auto state = std::make_shared<State>();
    const Progress progress = [state, timeout = timeout_](uint64_t bytes) {
      state->deadline = std::chrono::steady_clock::now() + timeout +
                        std::chrono::microseconds(bytes / least_megabytes_per_second);
    };
    progress(0);
    std::promise<Result<T>> promise;
    auto result = promise.get_future();
    try {
      std::thread([work = std::move(work), progress, promise = std::move(promise)]() mutable {
        promise.set_value(work(progress));
      }).detach();
    } catch (const std::system_error& error) {
      return system_failure("cannot start a thread for " + what_, error.code().value(),
                            ErrorCode::unreachable);
    }
    while (result.wait_until(state->deadline.load()) != std::future_status::ready) {
      if (std::chrono::steady_clock::now() < state->deadline.load()) continue;
      state->stuck = stuck_;
      return silence;
    }
    return result.get();
  }

 private:
  static constexpr uint64_t least_megabytes_per_second = 8;

  struct State {
    std::atomic<TimePoint> deadline;
    std::shared_ptr<int> stuck;
  };

  const std::string what_;
  const std::chrono::milliseconds timeout_;
  // Each thread that was left behind shares this until it ends.
  const std::shared_ptr<int> stuck_ = std::make_shared<int>();
};

}  // namespace kcache::core
