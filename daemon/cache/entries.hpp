#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "daemon/cache/provenance.hpp"
#include "daemon/store/store.hpp"
#include "daemon/task_threads.hpp"

namespace kcache::core {

// The store for the event loop, which must not wait. What is in memory is handed over at once.
// The rest is done on other threads, and `done` is posted to the loop.
class Entries {
 public:
  Entries(Store& store, Executor& loop) : store_(store), loop_(loop) {}

  void get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done);

  // Null for a miss. A hit counts as a use.
  void get_output(const Digest& key, std::function<void(std::shared_ptr<const CompileOutput>)> done);

  struct Stored {
    // With its provenance.
    std::shared_ptr<const Entry> entry;
    bool is_kept = false;
    uint64_t Counters::*reason = nullptr;
  };
  // For an entry that was compiled here, and for one that came from elsewhere.
  void put(Order order, std::vector<Outcome> outcomes, Entry entry, std::function<void(Stored)> done);
  void put(std::shared_ptr<const Entry> entry, uid_t owner, std::function<void(bool is_kept)> done);

  // Why writes fail, or empty.
  std::string trouble() const;

  // Starts the store's upkeep, unless the last is still running.
  void maintain();

  // Finishes the writes that were asked for.
  void stop();

 private:
  template <typename Work, typename Done>
  void hand_over(Executor& threads, Work work, Done done);
  bool note(const Result<>& write);

  Store& store_;
  Executor& loop_;
  std::atomic<bool> maintaining_ = false;
  mutable std::mutex trouble_mutex_;
  std::string trouble_;
  // Apart, so that a hit never queues behind a write, nor a write behind a compaction.
  TaskThreads readers_{2};
  TaskThreads writer_{1};
  TaskThreads upkeep_{1};
};

}  // namespace kcache::core
