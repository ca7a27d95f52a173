#pragma once

#include <atomic>
#include <functional>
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

  // `info` has one owner; its size and times are filled in here. Evicts to make room. Putting a key
  // again replaces its output and adds the owner.
  Result<> put(const Digest& key, EntryInfo info, const PathList& probes,
               const std::shared_ptr<const CompileOutput>& output);

  // In the order of the keys, from the first whose bytes are not below `from`.
  Result<> scan(std::string_view from, const Visitor& visit);

  // Returns what it removed. The disk space comes back with reclaim().
  Result<Totals> remove(const std::vector<Digest>& keys);
  Result<> reclaim();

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
  Result<> commit(Batch& batch, const Totals& added, const Totals& removed);
  void index_use(const Digest& key, const EntryInfo& info, Batch& batch);

  const std::unique_ptr<Database> database_;
  const uint64_t max_size_;
  const Clock clock_;
  MemoryCache<ProbeLists> hot_lists_;
  MemoryCache<CompileOutput> hot_outputs_;

  std::mutex write_mutex_;
  // No "u" row is below this. Starting here skips the tombstones of earlier evictions.
  std::string oldest_use_;
  std::atomic<uint64_t> unreclaimed_ = 0;

  // Never held during I/O.
  mutable std::mutex state_mutex_;
  Figures figures_;
  uint64_t last_stamp_ = 0;
  std::unordered_map<Digest, uint64_t, DigestHash> touches_;
  // Found by readers, and removed by maintain().
  std::vector<Digest> damaged_;
};

}  // namespace kcache::core
