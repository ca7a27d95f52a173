#pragma once

#include <cstdint>
#include <string_view>

namespace kcache::core {

// counter_table says what each counter means.
struct Counters {
  bool operator==(const Counters&) const = default;

  uint64_t hits = 0;
  uint64_t misses = 0;
  uint64_t joined = 0;
  uint64_t declined = 0;
  uint64_t errors = 0;
  uint64_t compiles = 0;
  uint64_t not_stored = 0;
  uint64_t saved_milliseconds = 0;
  uint64_t miss_new_source = 0;
  uint64_t miss_files = 0;
  uint64_t miss_options = 0;
  uint64_t miss_arch = 0;
  uint64_t miss_driver = 0;
  uint64_t miss_toolkit = 0;
  uint64_t snapshots_made = 0;
  uint64_t snapshots_used = 0;
  uint64_t cluster_hits = 0;
  uint64_t cluster_misses = 0;
  uint64_t cluster_waits = 0;
  uint64_t cluster_published = 0;
  uint64_t cluster_unsent = 0;
  uint64_t cluster_read_ahead = 0;
  uint64_t cluster_rejected = 0;
  uint64_t cluster_errors = 0;
  uint64_t cluster_skipped = 0;
  uint64_t cluster_read_bytes = 0;
  uint64_t cluster_written_bytes = 0;
  uint64_t snapshot_bytes = 0;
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
  // A gauge can fall, while other counters only rise.
  bool is_gauge = false;
};

// All reports are made from this list. The names are JSON fields, so they must never change.
inline constexpr CounterInfo counter_table[] = {
    {"hits", &Counters::hits, "requests served from the store"},
    {"misses", &Counters::misses, "requests served by a compile of their own"},
    {"joined", &Counters::joined, "requests served by an equal request's compile"},
    {"declined", &Counters::declined, "requests left to the client"},
    {"errors", &Counters::errors, "requests that were invalid, or crashed, timed out or ran out of memory"},
    {"compiles", &Counters::compiles, "worker runs for requests"},
    {"not_stored", &Counters::not_stored, "results that were returned but not kept"},
    {"saved_milliseconds", &Counters::saved_milliseconds,
     "compile time that hits and joined requests did not repeat"},
    {"miss_new_source", &Counters::miss_new_source, "misses of a source that no entry was made from"},
    {"miss_files", &Counters::miss_files, "misses because an included file differed"},
    {"miss_options", &Counters::miss_options, "misses because options, names or in-memory headers differed"},
    {"miss_arch", &Counters::miss_arch, "misses because the architecture differed"},
    {"miss_driver", &Counters::miss_driver, "misses because the driver differed"},
    {"miss_toolkit", &Counters::miss_toolkit, "misses because the toolkit differed"},
    {"pch_built", &Counters::snapshots_made, "snapshots that were made"},
    {"pch_used", &Counters::snapshots_used, "compiles that started from one"},
    {"cluster_hits", &Counters::cluster_hits, "hits that came from the cluster"},
    {"cluster_misses", &Counters::cluster_misses, "requests that the cluster could not serve either"},
    {"cluster_waits", &Counters::cluster_waits, "waits for the compile of another node"},
    {"cluster_published", &Counters::cluster_published, "entries given to the cluster"},
    {"cluster_unsent", &Counters::cluster_unsent, "entries that the cluster has refused, or had no room for"},
    {"cluster_read_ahead", &Counters::cluster_read_ahead,
     "entries that were fetched before they were asked for"},
    {"cluster_rejected", &Counters::cluster_rejected, "values in the cluster that were forged or damaged"},
    {"cluster_errors", &Counters::cluster_errors, "calls to the cluster that failed"},
    {"cluster_skipped", &Counters::cluster_skipped,
     "reads given up on and writes put off, as the cluster was down or behind"},
    {"cluster_read_bytes", &Counters::cluster_read_bytes, "read from the cluster"},
    {"cluster_written_bytes", &Counters::cluster_written_bytes, "written to the cluster"},
    {"evicted", &Counters::evicted, "entries removed to stay within the size cap"},
    {"damaged", &Counters::damaged, "entries that failed their checksum"},
    {"entries", &Counters::entries, "entries in the store", true},
    {"size_bytes", &Counters::size_bytes, "size of those entries", true},
    {"pch_size_bytes", &Counters::snapshot_bytes, "memory of the snapshots", true},
};

// These counters are also kept for each user.
inline constexpr uint64_t Counters::*user_counters[] = {&Counters::hits,    &Counters::misses,
                                                        &Counters::joined,  &Counters::declined,
                                                        &Counters::errors,  &Counters::saved_milliseconds,
                                                        &Counters::entries, &Counters::size_bytes};

}  // namespace kcache::core
