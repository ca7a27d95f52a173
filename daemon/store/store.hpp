#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/store/bundle_index.hpp"
#include "daemon/store/database.hpp"
#include "daemon/store/entry_label.hpp"
#include "daemon/store/memory_cache.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// Keeps this node's entries on disk within a size cap, and the recently used ones in memory too. An entry
// that cannot be read, or that fails its checksum, is a miss.
//
// It is thread-safe: the event loop, the threads of AsyncStore and the administration threads all call it.
// Calls wait for the disk unless they say otherwise, and reads never wait for writes.
class Store {
 public:
  // A wall clock returns the nanoseconds since 1970.
  using WallClock = std::function<uint64_t()>;
  // A visitor returns whether the scan should go on.
  using Visitor = std::function<bool(const Digest& key, const EntryInfo& info)>;

  struct Figures {
    Totals totals;
    std::map<Account, Totals> by_account;
    // These two count the entries since the store was opened.
    uint64_t evicted = 0;
    uint64_t damaged = 0;
  };

  static uint64_t system_time();

  Store(std::unique_ptr<Database> database, uint64_t max_size, uint64_t memory_budget,
        WallClock clock = system_time);
  ~Store();

  // These four calls do not wait for the disk. The first two return null if the value is not in memory.
  std::shared_ptr<const ProbeLists> lists_in_memory(const Digest& request) {
    return hot_lists_.find(request);
  }
  std::shared_ptr<const CompileOutput> output_in_memory(const Digest& key) { return hot_outputs_.find(key); }
  // Records a hit.
  void touch(const Digest& key);
  Figures figures() const;

  // Returns an empty list, and never null, if the request has no probe lists.
  std::shared_ptr<const ProbeLists> load_lists(const Digest& request);
  // Looks only at the index, so the output may still turn out to be damaged.
  bool has_entry(const Digest& key);
  // Returns null for a miss. If the output is damaged, the next maintain() removes its entry.
  std::shared_ptr<const CompileOutput> load_output(const Digest& key);

  // These two keep another tier's values in memory. An output is left out if the store has its own under that
  // key.
  void keep_in_memory(const Digest& key, const std::shared_ptr<const ProbeLists>& lists);
  void keep_in_memory(const Digest& key, const std::shared_ptr<const CompileOutput>& output);

  // Returns nothing if the entry could not be a hit: it is missing or damaged, or its probe list has been
  // dropped.
  std::optional<Entry> load_entry(const Digest& key);
  std::optional<EntryInfo> load_info(const Digest& key);
  Provenance load_provenance(const Digest& key);
  EntryLabel load_label(const Digest& key);
  // Hits are written by scan() and maintain(), so this may lack the latest ones.
  uint64_t load_hits(const Digest& key);
  // Checks the entry's output on disk, even if there is a copy in memory.
  bool is_damaged(const Digest& key);
  std::optional<PathList> load_probes(const EntryInfo& info);
  // Returns some of the entries that were made from this source.
  std::vector<EntryInfo> made_from(const Digest& source);

  // Stores the entry, and sets its owner, size and times. Putting a key again replaces its output and adds
  // the owner.
  //
  // It makes room by evicting the least recently used entries among accounts_to_evict_from().
  Result<> put(Entry entry, uid_t owner);

  // Visits the entries in the order of their keys, starting at the first key whose bytes are not below
  // `from`.
  Result<> scan(std::string_view from, const Visitor& visit);

  // Returns what it removed. The disk space comes back with reclaim().
  Result<Totals> remove(const std::vector<Digest>& keys);
  Result<> reclaim();

  // The next maintain() evicts what exceeds the new cap.
  void set_max_size(uint64_t bytes) { max_size_ = bytes; }
  // Returns whether the database has been found damaged beyond single entries, and so must be set aside.
  bool is_lost() const { return is_lost_; }

  // Writes the uses that touch() has recorded, removes damaged entries and enforces the cap. Call it about
  // once a second.
  Result<> maintain();

  // Brings a few more entries of an earlier format up to date. Returns whether there are any left.
  Result<bool> migrate();
  // While the migration is paused, migrate() does nothing and returns false.
  void set_migration_paused(bool is_paused) { is_migration_paused_ = is_paused; }
  // Returns whether enough has been removed to justify reclaim(), which rewrites the store.
  bool wants_reclaim() const;
  // Returns whether reclaim() would rewrite no more than a few times what it frees.
  bool is_reclaim_cheap() const;
  // Returns whether the disk has refused the last entry that was put. Any space is then worth reclaiming.
  bool has_refused_entry() const { return has_refused_entry_; }

  // The store keeps the daemon's counters, in whatever form it is given. They are empty at first.
  std::string load_counters();
  Result<> save_counters(std::string encoded);

  // See Tier::bundled_drivers(). The first call does not wait for the disk.
  std::vector<std::string> imported_drivers() const;
  Result<> add_imported_drivers(const BundleTargets& targets);

 private:
  struct Touch {
    uint64_t used_ns = 0;
    uint64_t hits = 0;
  };

  std::shared_ptr<const CompileOutput> read_output(const Digest& key);
  uint64_t next_timestamp();
  uint64_t total_bytes() const;

  // Marks the store as lost if the result says that the database is damaged, and returns the result.
  Result<> note_if_lost(Result<> done);

  Result<> write_touches() KCACHE_REQUIRES(write_mutex_);
  Result<> evict_down_to(uint64_t bytes) KCACHE_REQUIRES(write_mutex_);
  Result<> evict_one() KCACHE_REQUIRES(write_mutex_);
  Result<Totals> remove_entry(const Digest& key) KCACHE_REQUIRES(write_mutex_);
  // Writes the batch together with the account's new totals, and then updates the figures.
  Result<> commit(Batch& batch, const Account& account, const Totals& added, const Totals& removed)
      KCACHE_REQUIRES(write_mutex_);
  void index_use(const Digest& key, const EntryInfo& info, Batch& batch) KCACHE_REQUIRES(write_mutex_);

  const std::unique_ptr<Database> database_;
  std::atomic<uint64_t> max_size_;
  std::atomic<bool> is_lost_ = false;
  std::atomic<bool> is_migration_paused_ = false;
  std::atomic<bool> has_refused_entry_ = false;
  std::atomic<uint64_t> unreclaimed_ = 0;
  const WallClock clock_;
  MemoryCache<ProbeLists> hot_lists_;
  MemoryCache<CompileOutput> hot_outputs_;

  // Whoever changes the database holds this.
  Mutex write_mutex_;
  // No use_row() of an account is below that account's value here. A scan that starts there skips the
  // tombstones of earlier evictions.
  std::map<Account, std::string> oldest_use_ KCACHE_GUARDED_BY(write_mutex_);
  bool has_logged_migration_ KCACHE_GUARDED_BY(write_mutex_) = false;
  bool is_migrated_ KCACHE_GUARDED_BY(write_mutex_) = false;

  // This is never held during I/O.
  mutable Mutex figures_mutex_;
  Figures figures_ KCACHE_GUARDED_BY(figures_mutex_);
  std::vector<std::string> imported_drivers_ KCACHE_GUARDED_BY(figures_mutex_);
  uint64_t last_timestamp_ KCACHE_GUARDED_BY(figures_mutex_) = 0;
  std::unordered_map<Digest, Touch, DigestHash> touches_ KCACHE_GUARDED_BY(figures_mutex_);
  // Readers add the keys of damaged entries here, and maintain() removes those entries.
  std::vector<Digest> damaged_ KCACHE_GUARDED_BY(figures_mutex_);
};

}  // namespace kcache::core
