#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/cache/counters.hpp"
#include "daemon/cache/entries.hpp"
#include "daemon/cache/flight.hpp"
#include "daemon/cluster/cluster.hpp"
#include "daemon/compiler/worker_pool.hpp"

namespace kcache::core {

// The compiles under way, by request key, and what they need to run.
class Flights {
 public:
  // Kept for a request key while anyone holds it.
  struct Route {
    std::vector<std::shared_ptr<Flight>> flights;
    // Rises with each entry stored under the key. A lookup that sees it move has missed one.
    uint64_t stores = 0;
  };

  // The cluster is null if there is none.
  Flights(const Settings& settings, Executor& loop, WorkerPool& pool, Entries& entries, Counters& counters,
          PrecompiledHeaders& precompiled, Cluster* cluster)
      : settings_(settings),
        loop_(loop),
        pool_(pool),
        entries_(entries),
        counters_(counters),
        precompiled_(precompiled),
        cluster_(cluster) {}

  std::shared_ptr<Route> route(const Digest& request);

  std::shared_ptr<Flight> start(Order order, std::shared_ptr<Passenger> leader, Flight::Outfit outfit);

  // Those that are still queued start over, to take the new precompiled header with them.
  void on_precompiled(const Digest& prefix);

  // A flight that `user` can wait for, other than those in `left`. Null if there is none.
  std::shared_ptr<Flight> find(const Route& route, uid_t user,
                               const std::vector<std::weak_ptr<Flight>>& left) const;

  void remove(const Flight& flight, bool stored);
  void tick(Flight::Clock::time_point now);
  size_t waiters() const;

  const Settings& settings() const { return settings_; }
  Executor& loop() { return loop_; }
  WorkerPool& pool() { return pool_; }
  Entries& entries() { return entries_; }
  Counters& counters() { return counters_; }
  PrecompiledHeaders& precompiled() { return precompiled_; }
  Cluster* cluster() { return cluster_; }

 private:
  const Settings& settings_;
  Executor& loop_;
  WorkerPool& pool_;
  Entries& entries_;
  Counters& counters_;
  PrecompiledHeaders& precompiled_;
  Cluster* const cluster_;
  std::unordered_map<Digest, std::weak_ptr<Route>, DigestHash> routes_;
  // Keeps the routes that have flights.
  std::unordered_map<Digest, std::shared_ptr<Route>, DigestHash> flown_;
};

}  // namespace kcache::core
