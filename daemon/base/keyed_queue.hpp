#pragma once

#include <list>
#include <unordered_map>
#include <utility>

namespace kcache::core {

// A queue that keeps its items in the order of their arrival, and from which any item can be removed by its
// key in constant time. Requests wait in such queues, because thousands of them may be cancelled at once and
// in any order.
template <typename Key, typename Item>
class KeyedQueue {
 public:
  KeyedQueue() = default;
  // A copy's index would point into the original.
  KeyedQueue(const KeyedQueue&) = delete;
  KeyedQueue& operator=(const KeyedQueue&) = delete;
  KeyedQueue(KeyedQueue&&) noexcept = default;
  KeyedQueue& operator=(KeyedQueue&&) noexcept = default;
  ~KeyedQueue() = default;

  bool empty() const { return items_.empty(); }
  size_t size() const { return items_.size(); }
  bool contains(const Key& key) const { return places_.contains(key); }

  // These go through the pairs of key and item, and the oldest comes first.
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  // The key must not be in the queue already.
  void push(const Key& key, Item item) {
    places_.emplace(key, items_.emplace(items_.end(), key, std::move(item)));
  }

  // The queue must not be empty for these two.
  const Item& front() const { return items_.front().second; }
  Item pop() {
    Item item = std::move(items_.front().second);
    places_.erase(items_.front().first);
    items_.pop_front();
    return item;
  }

  // Returns whether the key was in the queue.
  bool erase(const Key& key) {
    const auto place = places_.extract(key);
    if (place) items_.erase(place.mapped());
    return !place.empty();
  }

 private:
  using Items = std::list<std::pair<Key, Item>>;

  Items items_;
  std::unordered_map<Key, typename Items::iterator> places_;
};

}  // namespace kcache::core
