#pragma once

#include <cstring>
#include <list>
#include <string_view>
#include <vector>

#include "client/programs/program.hpp"

namespace kcache::core {

// A Memo keeps the most recently used programs, by signature and device. A kcache_client owns it, and any
// thread may call it.
//
// It is looked up before each launch, and has its own table because a lookup in std::unordered_map takes
// about 130 instructions more.
class Memo {
 public:
  struct Key {
    std::string_view signature;
    int device = 0;
  };
  explicit Memo(size_t capacity) : capacity_(capacity) {}

  // Returns how many lookups in all of the process's memos have hit.
  static uint64_t hits() {
    const Lock lock(mutex);
    return hit_count;
  }

  // Returns null for a miss.
  ProgramHandle find_program(const Key& key) {
    const Lock lock(mutex);
    const Item* item = find(key);
    if (item == nullptr) return nullptr;
    ++hit_count;
    return ProgramHandle(kcache_program_retain(item->program.get()));
  }

  // Returns a kernel that has been loaded before, with a reference for the caller, or else null.
  kcache_kernel* find_kernel(const Key& key, const char* name) {
    const Lock lock(mutex);
    const Item* item = find(key);
    kcache_kernel* kernel = item != nullptr ? item->program->known_kernel(key.device, name) : nullptr;
    if (kernel == nullptr) return nullptr;
    ++hit_count;
    item->program->references.fetch_add(1, std::memory_order_relaxed);
    return kernel;
  }

  // Returns the program that the memo now has for the key. Threads that have missed together must end up with
  // one program, and so with one copy of its globals.
  ProgramHandle add(const Key& key, const ProgramHandle& program) {
    // An evicted program is released after the lock, because releasing it calls the driver.
    ProgramHandle evicted;
    const Lock lock(mutex);
    if (find(key) == nullptr) evicted = insert(key, ProgramHandle(kcache_program_retain(program.get())));
    return ProgramHandle(kcache_program_retain(items_.front().program.get()));
  }

 private:
  struct Item {
    std::string signature;
    int device = 0;
    ProgramHandle program;
    uint64_t hash = 0;
    Item* next_in_bucket = nullptr;
    std::list<Item>::iterator place;
  };

  // The item that is found moves to the front.
  [[gnu::always_inline]] Item* find(const Key& key) KCACHE_REQUIRES(mutex) {
    const uint64_t hash = hash_of(key);
    for (Item* item = bucket(hash); item != nullptr; item = item->next_in_bucket) {
      if (item->hash != hash || item->device != key.device || item->signature != key.signature) continue;
      items_.splice(items_.begin(), items_, item->place);
      return item;
    }
    return nullptr;
  }

  // Returns the program that was evicted to make room, or null if none was.
  ProgramHandle insert(const Key& key, ProgramHandle program) KCACHE_REQUIRES(mutex) {
    if (2 * items_.size() >= buckets_.size()) grow();
    items_.push_front(
        {std::string(key.signature), key.device, std::move(program), hash_of(key), nullptr, {}});
    items_.front().place = items_.begin();
    add_to_bucket(items_.front());
    if (items_.size() <= capacity_) return nullptr;

    Item& oldest = items_.back();
    Item** link = &bucket(oldest.hash);
    while (*link != &oldest) link = &(*link)->next_in_bucket;
    *link = oldest.next_in_bucket;
    ProgramHandle evicted = std::move(oldest.program);
    items_.pop_back();
    return evicted;
  }

  // Hashes eight bytes at a time, and the last word may overlap the one before it. The multiplier is 2^64
  // divided by the golden ratio.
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

  Item*& bucket(uint64_t hash) KCACHE_REQUIRES(mutex) { return buckets_[hash & (buckets_.size() - 1)]; }
  void add_to_bucket(Item& item) KCACHE_REQUIRES(mutex) {
    item.next_in_bucket = std::exchange(bucket(item.hash), &item);
  }

  void grow() KCACHE_REQUIRES(mutex) {
    buckets_ = std::vector<Item*>(2 * buckets_.size());
    for (Item& item : items_) add_to_bucket(item);
  }

  const size_t capacity_;
  static inline ForkSafeMutex mutex;
  static inline uint64_t hit_count KCACHE_GUARDED_BY(mutex) = 0;
  // The most recently used item comes first.
  std::list<Item> items_ KCACHE_GUARDED_BY(mutex);
  // The number of buckets is a power of two.
  std::vector<Item*> buckets_ KCACHE_GUARDED_BY(mutex) = {nullptr, nullptr};
};

}  // namespace kcache::core
