#pragma once

#include <unordered_map>

#include "common/base/clock.hpp"
#include "common/base/digest.hpp"
#include "daemon/base/task_threads.hpp"

namespace kcache::core {

// Gathers the event loop's questions of one kind into blocking calls on other threads. A question goes out at
// once if a thread is free. Those that arrive while all are busy share the next call, so a burst of requests
// takes few round trips. Questions about the same key share one answer.
template <typename Value>
class BatchedCalls {
 public:
  using Keys = std::vector<Digest>;
  using Answer = std::function<void(size_t index, Value)>;
  // `asked` is when the oldest of the questions was asked. A key that gets no answer is given `Value()`.
  using Call = std::function<void(const Keys& keys, TimePoint asked, const Answer& answer)>;
  using Done = std::function<void(const Value&)>;

  BatchedCalls(const Clock& clock, Executor& threads, Executor& loop, Call call)
      : clock_(clock), threads_(threads), loop_(loop), call_(std::move(call)) {}

  // Only the event loop calls this, and `done` is called there later.
  void ask(const Digest& key, Done done) {
    auto& callbacks = callbacks_[key];
    callbacks.push_back(std::move(done));
    if (callbacks.size() > 1) return;
    {
      const Lock lock(mutex_);
      queued_.push_back({key, clock_.now()});
    }
    threads_.post([this] { call_for_queued(); });
  }

  // Asks in one call on other threads, so that ask() never queues behind it. `done` is told the key.
  void ask_apart(const Keys& keys, Executor& threads,
                 const std::function<void(const Digest&, const Value&)>& done) {
    Keys unasked;
    for (const Digest& key : keys) {
      auto& callbacks = callbacks_[key];
      callbacks.push_back(std::bind_front(done, key));
      if (callbacks.size() == 1) unasked.push_back(key);
    }
    threads.post([this, unasked = std::move(unasked), asked = clock_.now()] { call(unasked, asked); });
  }

 private:
  // A server holds all the answers of a call in memory, so a larger burst is spread over the threads.
  static constexpr size_t max_keys = 64;

  struct Question {
    Digest key;
    TimePoint asked;
  };

  void call_for_queued() {
    Keys keys;
    TimePoint asked;
    {
      const Lock lock(mutex_);
      if (queued_.empty()) return;
      asked = queued_.front().asked;
      for (; !queued_.empty() && keys.size() < max_keys; queued_.pop_front())
        keys.push_back(queued_.front().key);
    }
    call(keys, asked);
  }

  void call(const Keys& keys, TimePoint asked) {
    std::vector<bool> is_answered(keys.size());
    const Answer answer = [&](size_t index, Value value) {
      if (is_answered[index]) return;
      is_answered[index] = true;
      loop_.post([this, key = keys[index], value = std::move(value)] {
        const auto waiting = callbacks_.extract(key);
        for (const Done& done : waiting.mapped()) done(value);
      });
    };
    call_(keys, asked, answer);
    for (size_t index = 0; index < keys.size(); ++index) answer(index, Value());
  }

  const Clock& clock_;
  Executor& threads_;
  Executor& loop_;
  const Call call_;
  std::unordered_map<Digest, std::vector<Done>, DigestHash> callbacks_;
  Mutex mutex_;
  std::deque<Question> queued_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
