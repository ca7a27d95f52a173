#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>

#include "common/base/digest.hpp"
#include "common/base/mutex.hpp"

namespace kcache::core {

// Keeps the most recently used values that fit into a budget of bytes. It is thread-safe, and never waits for
// I/O.
//
// A reader that loads a value from disk could insert it after a writer has changed it on disk. To prevent
// that, the reader takes version() before it reads, and insert() drops the value if anything was erased
// since.
template <typename T>
class MemoryCache {
 public:
  explicit MemoryCache(uint64_t budget) : budget_(budget) {}

  std::shared_ptr<const T> find(const Digest& key) {
    const Lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) {
      const auto large = too_large_.find(key);
      return large != too_large_.end() ? large->second.lock() : nullptr;
    }
    items_.splice(items_.begin(), items_, found->second);
    return found->second->value;
  }

  uint64_t version() const {
    const Lock lock(mutex_);
    return version_;
  }

  // A value that would take more than half of the budget is not kept, but it is found for as long as
  // someone else has it. So requests that overlap share one copy.
  void insert(const Digest& key, std::shared_ptr<const T> value, uint64_t size, uint64_t version) {
    const Lock lock(mutex_);
    size += overhead_per_item;
    if (version != version_) return;
    drop(key);
    if (size > budget_ / 2) {
      std::erase_if(too_large_, [](const auto& large) { return large.second.expired(); });
      too_large_[key] = value;
      return;
    }
    while (used_ + size > budget_) drop(items_.back().key);
    items_.push_front({key, std::move(value), size});
    index_[key] = items_.begin();
    used_ += size;
  }

  void erase(const Digest& key) {
    const Lock lock(mutex_);
    ++version_;
    drop(key);
  }

 private:
  static constexpr uint64_t overhead_per_item = 512;

  struct Item {
    Digest key;
    std::shared_ptr<const T> value;
    uint64_t size;
  };

  void drop(Digest key) KCACHE_REQUIRES(mutex_) {
    too_large_.erase(key);
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    used_ -= found->second->size;
    items_.erase(found->second);
    index_.erase(found);
  }

  const uint64_t budget_;
  mutable Mutex mutex_;
  std::list<Item> items_ KCACHE_GUARDED_BY(mutex_);
  std::unordered_map<Digest, typename std::list<Item>::iterator, DigestHash> index_ KCACHE_GUARDED_BY(mutex_);
  std::unordered_map<Digest, std::weak_ptr<const T>, DigestHash> too_large_ KCACHE_GUARDED_BY(mutex_);
  uint64_t used_ KCACHE_GUARDED_BY(mutex_) = 0;
  uint64_t version_ KCACHE_GUARDED_BY(mutex_) = 0;
};

}  // namespace kcache::core
