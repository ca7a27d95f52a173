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

  Cache(const Settings& settings, Store& store, Toolkits toolkits, Executor& loop);

  // Start it with on_request(). It must be cancelled before `caller` goes, unless it has finished.
  std::shared_ptr<Lookup> make_lookup(Caller& caller, const Peer& peer, uint64_t id);

  // For each request that ends with this.
  void count(const Result<Answer>& answer);

  // Call about ten times a second while there are requests, and once a second otherwise.
  void tick(std::chrono::steady_clock::time_point now);

  Counters counters() const;
  Load load() const { return {pool_.load(), flights_.waiters()}; }
  const Toolkits& toolkits() const { return toolkits_; }

  // Ends all workers and threads. From another thread, while the loop still runs.
  void stop();

 private:
  Store& store_;
  const Toolkits toolkits_;
  Counters counters_;
  StatMemo memo_;
  Entries entries_;
  WorkerPool pool_;
  Flights flights_;
  std::chrono::steady_clock::time_point next_upkeep_;
};

}  // namespace kcache::core
