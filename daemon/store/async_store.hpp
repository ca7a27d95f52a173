#pragma once

#include <atomic>

#include "daemon/base/task_threads.hpp"
#include "daemon/store/store.hpp"

namespace kcache::core {

// Presents the Store as a tier to the event loop, which must not wait. A value that is in memory is handed
// over at once, and all other work is done on this class's own threads.
//
// Only the event loop calls it, except for stop().
class AsyncStore final : public LocalTier {
 public:
  AsyncStore(Store& store, Executor& loop) : store_(store), loop_(loop) {}

  void get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done) override;
  void get_result(const Digest& key, std::function<void(const Found&)> done) override;
  void remove(const Digest& key) override;
  std::vector<std::string> bundled_drivers() const override { return store_.imported_drivers(); }
  void count_missing(const std::vector<Digest>& keys, const std::function<void(size_t)>& done) override;
  void put(std::function<Entry()> make_entry, uid_t owner, bool finds_relatives,
           std::function<void(const Stored&)> done) override;

  // These two do the same for the values of another tier on this node, which shares the store's memory and
  // its readers. They call `load` on one of those, unless the value is in memory under `key` or is being read
  // already.
  using Lists = std::shared_ptr<const ProbeLists>;
  void get_lists(const Digest& key, const std::function<Lists()>& load, std::function<void(Lists)> done);
  void get_result(const Digest& key, std::function<Found()> load, std::function<void(const Found&)> done);

  // Returns why writes fail, or an empty string if they work.
  std::string trouble() const;
  // Starts the store's upkeep, unless the last round is still running.
  void maintain();
  // Writes the counters that `encode` returns. It is called on another thread.
  void save_counters(std::function<std::string()> encode);
  // Finishes the writes that were asked for. Call it from another thread, while the loop still runs.
  void stop();

 private:
  struct OutputRead {
    std::function<Found()> load;
    std::function<void(const Found&)> done;
  };

  void read_lists(const Digest& key, const std::function<Lists()>& load);
  void on_loaded(const Digest& key, const Found& found);
  Result<> run_upkeep();
  // Records the outcome for trouble(), and returns whether the write succeeded.
  bool note_write(const Result<>& write);

  Store& store_;
  Executor& loop_;
  // Requests for one output share a read. Otherwise the ranks that want a large one would occupy every
  // reader.
  std::unordered_map<Digest, std::vector<OutputRead>, DigestHash> awaited_outputs_;
  // A request has an item here while its lists are being read. It holds those who wait for the next read.
  std::unordered_map<Digest, std::vector<std::function<void(Lists)>>, DigestHash> awaited_lists_;
  std::atomic<bool> maintaining_ = false;
  mutable Mutex trouble_mutex_;
  std::string trouble_ KCACHE_GUARDED_BY(trouble_mutex_);
  // These threads are separate, so that a hit never queues behind a write, nor a write behind a compaction.
  TaskThreads readers_{2};
  TaskThreads writer_{1};
  TaskThreads upkeep_{1};
};

}  // namespace kcache::core
