#pragma once

#include <algorithm>
#include <list>
#include <unordered_set>

#include "common/base/digest.hpp"
#include "daemon/base/task_threads.hpp"

namespace kcache::core {

// Runs writes side by side, except that those which share a key run in the order in which they were posted.
// Any thread may call post().
class WriteQueue {
 public:
  explicit WriteQueue(size_t threads) : threads_(threads) {}

  void post(std::vector<Digest> keys, std::function<void()> write) {
    {
      const Lock lock(mutex_);
      writes_.push_back({std::move(keys), std::move(write)});
    }
    threads_.post([this] { run_all_that_may_start(); });
  }

  // Finishes the writes that were posted.
  void stop() { threads_.stop(); }

 private:
  struct Write {
    std::vector<Digest> keys;
    // This is empty once a thread has taken it.
    std::function<void()> run;
  };
  using Place = std::list<Write>::iterator;

  // A write that has to wait is started by the thread that finishes the one before it.
  void run_all_that_may_start() {
    Place place;
    while (const std::function<void()> run = take(place)) {
      run();
      const Lock lock(mutex_);
      writes_.erase(place);
    }
  }

  std::function<void()> take(Place& place) {
    const Lock lock(mutex_);
    std::unordered_set<Digest, DigestHash> earlier;
    for (place = writes_.begin(); place != writes_.end(); ++place) {
      const auto is_earlier = [&](const Digest& key) { return earlier.contains(key); };
      if (place->run && std::ranges::none_of(place->keys, is_earlier))
        return std::exchange(place->run, nullptr);
      earlier.insert(place->keys.begin(), place->keys.end());
    }
    return nullptr;
  }

  Mutex mutex_;
  std::list<Write> writes_ KCACHE_GUARDED_BY(mutex_);
  TaskThreads threads_;
};

}  // namespace kcache::core
