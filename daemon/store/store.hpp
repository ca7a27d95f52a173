#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "daemon/store/database.hpp"
#include "daemon/store/memory_cache.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

// The paths that an earlier compile of a request probed, as the compiler saw them.
struct ProbeList {
  Digest key;
  PathList paths;
  std::vector<uid_t> owners;
};

// Newest first.
using ProbeLists = std::vector<ProbeList>;

// The entries, within a size cap. Thread-safe. Calls wait for the disk unless they say otherwise,
// and reads never wait for writes. Whatever cannot be read, or fails its checksum, is a miss.
class Store {
 public:
  static constexpr size_t max_lists_per_user = 16;

  // Nanoseconds since 1970.
  using Clock = std::function<uint64_t()>;
  // Returns whether to go on.
  using Visitor = std::function<bool(const Digest& key, const EntryInfo& info)>;

  struct Figures {
    Totals totals;
    std::map<uid_t, Totals> by_payer;
    // Since the store was opened.
    uint64_t evicted = 0;
    uint64_t damaged = 0;
  };

  static uint64_t system_time();

  Store(std::unique_ptr<Database> database, uint64_t max_size, uint64_t memory_budget,
        Clock clock = system_time);
  ~Store();

  // These four do not wait. Null means "not in memory".
  std::shared_ptr<const ProbeLists> lists_in_memory(const Digest& request) {
    return hot_lists_.find(request);
  }
  std::shared_ptr<const CompileOutput> output_in_memory(const Digest& key) { return hot_outputs_.find(key); }
  void touch(const Digest& key);
  Figures figures() const;

  // Never null.
  std::shared_ptr<const ProbeLists> load_lists(const Digest& request);
  std::shared_ptr<const CompileOutput> load_output(const Digest& key);

  // Nothing if it could not hit: it is damaged, or its list of probes has been dropped.
  std::optional<Entry> load_entry(const Digest& key);
  Provenance load_provenance(const Digest& key);
  // Reads it from the disk, whatever is in memory.
  bool is_damaged(const Digest& key);
  std::optional<PathList> load_probes(const EntryInfo& info);
  // Some of the entries that were made from this source.
  std::vector<EntryInfo> made_from(const Digest& source);

  // Its owner, size and times are set here. Putting a key again replaces its output and adds the owner.
  //
  // Makes room by evicting the least recently used entries, but none of a user who has less than half
  // of an equal share. So one user's flood cannot push out all of another's.
  Result<> put(Entry entry, uid_t owner);

  // In the order of the keys, from the first whose bytes are not below `from`.
  Result<> scan(std::string_view from, const Visitor& visit);

  // Returns what it removed. The disk space comes back with reclaim().
  Result<Totals> remove(const std::vector<Digest>& keys);
  Result<> reclaim();

  // It takes effect with maintain().
  void set_max_size(uint64_t bytes) { max_size_ = bytes; }
  // The database has been found damaged beyond single entries, and must be set aside.
  bool is_lost() const { return is_lost_; }

  // Call every second or so: writes down the touches, and enforces the cap.
  Result<> maintain();

  // Whether enough has been removed to make reclaim() worth rewriting the store.
  bool wants_reclaim() const;

 private:
  template <typename T>
  Result<std::optional<T>> read(const std::string& row);
  uint64_t stamp();

  // These need write_mutex_.
  Result<> write_touches();
  Result<> evict_down_to(uint64_t bytes);
  Result<Totals> remove_entry(const Digest& key);
  Result<> change_list_uses(const EntryInfo& info, const std::function<void(std::vector<ListUse>&)>& change,
                            Batch& batch);
  Result<> commit(Batch& batch, uid_t payer, const Totals& added, const Totals& removed);
  Result<> evict_one();
  Result<> watch(Result<> done);
  void index_use(const Digest& key, const EntryInfo& info, Batch& batch);

  const std::unique_ptr<Database> database_;
  std::atomic<uint64_t> max_size_;
  std::atomic<bool> is_lost_ = false;
  const Clock clock_;
  MemoryCache<ProbeLists> hot_lists_;
  MemoryCache<CompileOutput> hot_outputs_;

  std::mutex write_mutex_;
  // No "u" row of each payer is below this. Starting here skips the tombstones of earlier evictions.
  std::map<uid_t, std::string> oldest_use_;
  std::atomic<uint64_t> unreclaimed_ = 0;

  // Never held during I/O.
  mutable std::mutex state_mutex_;
  Figures figures_;
  uint64_t last_stamp_ = 0;
  std::unordered_map<Digest, uint64_t, DigestHash> touches_;
  // Found by readers, and removed by maintain().
  std::vector<Digest> damaged_;
};

// A row that is damaged reads as missing, so that writing it again mends it.
template <typename T>
Result<std::optional<T>> Store::read(const std::string& row) {
  const auto value = database_->get(Table::index, row);
  if (!value && value.error().code != ErrorCode::damaged) return value.error();
  return value && *value ? decode_record<T>(**value) : std::nullopt;
}

}  // namespace kcache::core
