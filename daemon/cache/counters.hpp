#pragma once

#include <cstdint>
#include <string_view>

namespace kcache::core {

struct Counters {
  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t joined = 0;
  uint64_t declined = 0;
  uint64_t errors = 0;
  uint64_t compiles = 0;
  uint64_t not_stored = 0;
  // These come from the store.
  uint64_t evicted = 0;
  uint64_t damaged = 0;
  uint64_t entries = 0;
  uint64_t size_bytes = 0;
};

struct CounterInfo {
  std::string_view name;
  uint64_t Counters::*value;
  std::string_view description;
};

// The one list that reports are made from. The names are JSON fields, and so are kept for good.
inline constexpr CounterInfo counter_table[] = {
    {"hits", &Counters::hits, "requests served from the store"},
    {"misses", &Counters::misses, "requests served by a compile of their own"},
    {"joined", &Counters::joined, "requests served by an equal request's compile"},
    {"declined", &Counters::declined, "requests left to the client"},
    {"errors", &Counters::errors, "requests that were invalid, or crashed, timed out or ran out of memory"},
    {"compiles", &Counters::compiles, "worker runs"},
    {"not_stored", &Counters::not_stored, "results that were returned but not kept"},
    {"evicted", &Counters::evicted, "entries removed to stay within the size cap"},
    {"damaged", &Counters::damaged, "entries that failed their checksum"},
    {"entries", &Counters::entries, "entries in the store"},
    {"size_bytes", &Counters::size_bytes, "size of those entries"},
};

}  // namespace kcache::core
