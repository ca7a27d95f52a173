#pragma once

#include <cstring>
#include <list>
#include <string_view>
#include <vector>

#include "client/library/program.hpp"

namespace kcache::core {

// The most recently used programs, by signature and device. Every call needs state_mutex.
//
// It is looked up before each launch, and has its own table because a lookup in std::unordered_map takes
// about 130 instructions more.
class Memo {
 public:
  struct Key {
    std::string_view signature;
    int device = 0;
  };
  struct Item {
    std::string signature;
    int device = 0;
    ProgramHandle program;

    uint64_t hash = 0;
    Item* next_in_bucket = nullptr;
    std::list<Item>::iterator place;
  };

  explicit Memo(size_t capacity) : capacity_(capacity) {}

  Item* find(const Key& key) {
    const uint64_t hash = hash_of(key);
    for (Item* item = bucket(hash); item != nullptr; item = item->next_in_bucket) {
      if (item->hash != hash || item->device != key.device || item->signature != key.signature) continue;
      items_.splice(items_.begin(), items_, item->place);
      return item;
    }
    return nullptr;
  }

  // Returns the program that has made room, to be released without the lock: that calls the driver.
  ProgramHandle add(const Key& key, ProgramHandle program) {
    if (2 * items_.size() >= buckets_.size()) grow();
    items_.push_front(
        {std::string(key.signature), key.device, std::move(program), hash_of(key), nullptr, {}});
    items_.front().place = items_.begin();
    enter(items_.front());
    if (items_.size() <= capacity_) return nullptr;

    Item& oldest = items_.back();
    Item** link = &bucket(oldest.hash);
    while (*link != &oldest) link = &(*link)->next_in_bucket;
    *link = oldest.next_in_bucket;
    ProgramHandle evicted = std::move(oldest.program);
    items_.pop_back();
    return evicted;
  }

 private:
  static uint64_t hash_of(const Key& key) {
    const auto [text, size] = std::pair(key.signature.data(), key.signature.size());
    uint64_t hash = size + (static_cast<uint64_t>(key.device) << 32);
    const auto mix = [&](uint64_t word) {
      const auto product = static_cast<__uint128_t>(hash ^ word) * 0x9e3779b97f4a7c15;
      hash = static_cast<uint64_t>(product ^ (product >> 64));
    };
    uint64_t word = 0;
    if (size < sizeof word) {
      for (const char byte : key.signature) word = word << 8 | static_cast<unsigned char>(byte);
    } else {
      for (size_t at = 0; at < size - sizeof word; at += sizeof word) {
        std::memcpy(&word, text + at, sizeof word);
        mix(word);
      }
      std::memcpy(&word, text + size - sizeof word, sizeof word);
    }
    mix(word);
    return hash;
  }

  Item*& bucket(uint64_t hash) { return buckets_[hash & (buckets_.size() - 1)]; }
  void enter(Item& item) { item.next_in_bucket = std::exchange(bucket(item.hash), &item); }

  void grow() {
    buckets_ = std::vector<Item*>(2 * buckets_.size());
    for (Item& item : items_) enter(item);
  }

  const size_t capacity_;
  std::list<Item> items_;
  // A power of two of them.
  std::vector<Item*> buckets_{nullptr, nullptr};
};

}  // namespace kcache::core
