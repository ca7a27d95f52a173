#include "daemon/cache/cache.hpp"

namespace kcache::core {

Cache::Cache(const Settings& settings, Store& store, Toolkits toolkits, Executor& loop)
    : store_(store),
      toolkits_(std::move(toolkits)),
      memo_(settings.trust_stat),
      entries_(store, loop),
      pool_(settings),
      flights_(settings, loop, pool_, entries_, counters_) {}

std::shared_ptr<Lookup> Cache::make_lookup(Caller& caller, const Peer& peer, uint64_t id) {
  return std::make_shared<Lookup>(flights_, memo_, toolkits_, caller, peer, id);
}

void Cache::count(const Result<Answer>& answer) {
  if (!answer) {
    ++(is_decline(answer.error().code) ? counters_.declined : counters_.errors);
  } else if (answer->served == Served::hit) {
    ++counters_.hits;
  } else {
    ++(answer->served == Served::joined ? counters_.joined : counters_.misses);
  }
}

void Cache::tick(std::chrono::steady_clock::time_point now) {
  flights_.tick(now);
  if (now < next_upkeep_) return;
  next_upkeep_ = now + std::chrono::milliseconds(900);
  entries_.maintain();
}

Counters Cache::counters() const {
  const Store::Figures figures = store_.figures();
  Counters counters = counters_;
  counters.evicted = figures.evicted;
  counters.damaged = figures.damaged;
  counters.entries = figures.totals.entries;
  counters.size_bytes = figures.totals.bytes;
  return counters;
}

void Cache::stop() {
  pool_.stop();
  entries_.stop();
}

}  // namespace kcache::core
