#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "common/digest.hpp"

namespace kcache::core {

// The most recently used values that fit a budget. Thread-safe, and never waits for I/O.
//
// A reader that loads a value from disk could put it here after a writer has changed it there. So
// it takes version() before it reads, and the value is dropped if anything was erased since.
template <typename T>
class MemoryCache {
 public:
  explicit MemoryCache(uint64_t budget) : budget_(budget) {}

  std::shared_ptr<const T> find(const Digest& key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    items_.splice(items_.begin(), items_, found->second);
    return found->second->value;
  }

  uint64_t version() const {
    const std::lock_guard lock(mutex_);
    return version_;
  }

  void insert(const Digest& key, std::shared_ptr<const T> value, uint64_t size, uint64_t version) {
    const std::lock_guard lock(mutex_);
    size += bookkeeping;
    if (version != version_ || size > budget_ / 2) return;
    drop(key);
    while (used_ + size > budget_) drop(items_.back().key);
    items_.push_front({key, std::move(value), size});
    index_[key] = items_.begin();
    used_ += size;
  }

  void erase(const Digest& key) {
    const std::lock_guard lock(mutex_);
    ++version_;
    drop(key);
  }

 private:
  static constexpr uint64_t bookkeeping = 512;

  struct Item {
    Digest key;
    std::shared_ptr<const T> value;
    uint64_t size;
  };

  void drop(Digest key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return;
    used_ -= found->second->size;
    items_.erase(found->second);
    index_.erase(found);
  }

  const uint64_t budget_;
  mutable std::mutex mutex_;
  std::list<Item> items_;
  std::unordered_map<Digest, typename std::list<Item>::iterator, DigestHash> index_;
  uint64_t used_ = 0;
  uint64_t version_ = 0;
};

}  // namespace kcache::core
