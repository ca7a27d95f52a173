#pragma once

#include <list>
#include <string_view>
#include <unordered_map>

#include "client/library/program.hpp"

namespace kcache::core {

// The most recently used programs, by signature and device. Every call needs state_mutex.
class Memo {
 public:
  struct Key {
    bool operator==(const Key&) const = default;
    std::string_view signature;
    int device = 0;
  };
  struct Item {
    std::string signature;
    int device = 0;
    ProgramHandle program;
    // The one that was asked for last, or null.
    kcache_kernel* kernel = nullptr;
  };

  explicit Memo(size_t capacity) : capacity_(capacity) {}

  Item* find(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    if (found->second != items_.begin()) items_.splice(items_.begin(), items_, found->second);
    return &*found->second;
  }

  // Returns the program that has made room, to be released without the lock: that calls the driver.
  ProgramHandle add(const Key& key, ProgramHandle program) {
    std::list<Item> made;
    made.push_back({std::string(key.signature), key.device, std::move(program), nullptr});
    index_.emplace(Key{made.front().signature, key.device}, made.begin());
    items_.splice(items_.begin(), made);
    if (items_.size() <= capacity_) return nullptr;
    index_.erase({items_.back().signature, items_.back().device});
    ProgramHandle evicted = std::move(items_.back().program);
    items_.pop_back();
    return evicted;
  }

 private:
  struct KeyHash {
    size_t operator()(const Key& key) const {
      return std::hash<std::string_view>()(key.signature) + static_cast<size_t>(key.device);
    }
  };

  const size_t capacity_;
  std::list<Item> items_;
  std::unordered_map<Key, std::list<Item>::iterator, KeyHash> index_;
};

}  // namespace kcache::core
