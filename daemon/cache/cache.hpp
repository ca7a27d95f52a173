#pragma once

#include <chrono>
#include <memory>

#include "daemon/cache/build_lookup.hpp"
#include "daemon/cache/lookup.hpp"
#include "daemon/cache/statistics.hpp"
#include "daemon/cluster/cluster.hpp"
#include "daemon/pool/worker_pool.hpp"
#include "daemon/store/async_store.hpp"
#include "daemon/store/bundle_tier.hpp"

namespace kcache::core {

// Answers requests from the store, or else by compiling. It has no locks, so every call but stop(), and every
// call on a Lookup, must come from `loop`. None of those calls blocks.
class Cache {
 public:
  struct Load {
    WorkerPool::Load workers;
    size_t waiting = 0;
  };

  // `shared` is null without a cluster. `settings` may change between calls; then call settings_changed().
  Cache(const Settings& settings, Store& store, Toolkits& toolkits, SealedStore* shared, Executor& loop,
        const ServedBundles* bundles = nullptr);
  // Saves the counters. The loop must have ended.
  ~Cache();
  void settings_changed();

  // Returns a lookup, which on_request() starts. Unless it has finished, it must be cancelled before `caller`
  // is destroyed.
  std::shared_ptr<Lookup> make_lookup(Caller& caller, const Peer& peer, uint64_t id);

  // The same holds for this one, which start() starts.
  std::shared_ptr<BuildLookup> make_build_lookup(Caller& caller, const Peer& peer, uint64_t id);

  // Updates the counters. Call it once for each request, with the answer that ends the request.
  void count(uid_t user, const Result<Answer>& answer, Duration took);
  void zero_counters();

  // Call this about ten times a second while there are requests, and once a second otherwise.
  void tick();

  Counters counters(Since since = Since::zero) const { return statistics_.total(counted_elsewhere(), since); }
  uint64_t counted_since_unix_seconds() const { return statistics_.since_unix_seconds(); }
  const Timings& timings() const { return timings_; }
  // In these two, only the user_counters are set.
  std::map<uid_t, Counters> counters_by_user(Since since = Since::zero) const;
  std::map<Account, Counters> counters_of_supplied() const;
  // These return why entries are not being stored, and why the cluster is not being used. Each returns an
  // empty string if all is well.
  std::string store_trouble() const { return entries_.trouble(); }
  std::string cluster_trouble() const { return cluster_ ? cluster_->figures().trouble : ""; }
  std::string cluster_refusal() const { return cluster_ ? cluster_->figures().refusal : ""; }
  // This is null without a cluster.
  Cluster* cluster() const { return cluster_.get(); }
  Load load() const { return {pool_.load(), compilations_.waiters() + build_groups_.waiters()}; }

  // Ends all workers and threads. Call it from another thread, while the loop still runs.
  void stop();

 private:
  Counters counted_elsewhere() const;
  void save_counters();

  Store& store_;
  const Settings& settings_;
  Toolkits& toolkits_;
  const ServedBundles* const served_;
  Executor& loop_;
  const SteadyClock clock_{};
  Statistics statistics_;
  Counters& counters_ = statistics_.live();
  // The counters are saved about once a second, if they differ from these.
  Counters saved_counters_;
  Timings timings_;
  StatMemo memo_;
  AsyncStore entries_;
  // This is null unless a bundle has entries.
  const std::unique_ptr<BundleTier> bundles_;
  WorkerPool pool_;
  std::unique_ptr<Cluster> cluster_;
  ToolkitUploads uploads_;
  TaskThreads snapshot_thread_{1};
  Snapshots snapshots_;
  EntryWriter entry_writer_;
  CompilationTable compilations_;
  BuildGroups build_groups_;
  // This is room for about 130,000 entries.
  RefreshedEntries refreshed_{64 * mebibyte};
  TaskThreads supply_thread_{1};
  LookupServices lookup_services_{settings_,      clock_,        counters_,  memo_,      entries_,
                                  cluster_.get(), entry_writer_, refreshed_, {&entries_}};
  TimePoint next_upkeep_;
};

}  // namespace kcache::core
