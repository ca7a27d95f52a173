#pragma once

#include <chrono>
#include <memory>

#include "daemon/cache/lookup.hpp"

namespace kcache::core {

// Answers requests from the store, or else by compiling. It has no locks: every call but stop(),
// and every call on a Lookup, must come from `loop`. None of them blocks.
class Cache {
 public:
  struct Load {
    WorkerPool::Load workers;
    size_t waiting = 0;
  };

  // `shared` is null without a cluster. `settings` may change between calls; then call settings_changed().
  Cache(const Settings& settings, Store& store, Toolkits& toolkits, SharedStore* shared, Executor& loop);
  void settings_changed();

  // Start it with on_request(). It must be cancelled before `caller` goes, unless it has finished.
  std::shared_ptr<Lookup> make_lookup(Caller& caller, const Peer& peer, uint64_t id);

  // For each request that ends with this.
  void count(uid_t user, const Result<Answer>& answer);

  // Call about ten times a second while there are requests, and once a second otherwise.
  void tick(std::chrono::steady_clock::time_point now);

  Counters counters() const;
  // Only the user_counters are set.
  std::map<uid_t, Counters> counters_by_user() const;
  // Why entries are not being stored, and why the cluster is not being used. Empty if all is well.
  std::string store_trouble() const { return entries_.trouble(); }
  std::string cluster_trouble() const { return cluster_ ? cluster_->figures().trouble : ""; }
  std::string cluster_refusal() const { return cluster_ ? cluster_->figures().refusal : ""; }
  Load load() const { return {pool_.load(), flights_.waiters()}; }

  // Ends all workers and threads. From another thread, while the loop still runs.
  void stop();

 private:
  Store& store_;
  const Settings& settings_;
  Toolkits& toolkits_;
  Counters counters_;
  std::map<uid_t, Counters> by_user_;
  StatMemo memo_;
  Entries entries_;
  WorkerPool pool_;
  std::unique_ptr<Cluster> cluster_;
  Adoptions adoptions_;
  PrecompiledHeaders precompiled_;
  Flights flights_;
  std::chrono::steady_clock::time_point next_upkeep_;
};

}  // namespace kcache::core
