#pragma once

#include <sys/types.h>

#include <list>
#include <unordered_map>

#include "daemon/base/keyed_queue.hpp"

namespace kcache::core {

// A queue in which the users take turns, and each user's items leave in the order of their arrival.
template <typename Key, typename T>
class FairQueue {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }

  // The key is for erase(), and must not be in the queue already.
  void push(uid_t user, const Key& key, T item) {
    KeyedQueue<Key, T>& own = items_[user];
    if (own.empty()) {
      // A user who had nothing queued goes ahead of the user who has just had a turn.
      const bool last_is_served = !turns_.empty() && turns_.back() == last_served_;
      turns_.insert(last_is_served ? std::prev(turns_.end()) : turns_.end(), user);
    }
    own.push(key, std::move(item));
    ++size_;
  }

  const T& front() const { return items_.at(turns_.front()).front(); }

  T pop() {
    last_served_ = turns_.front();
    turns_.splice(turns_.end(), turns_, turns_.begin());
    T item = items_.at(last_served_).pop();
    --size_;
    forget_if_done(last_served_);
    return item;
  }

  void erase(uid_t user, const Key& key) {
    const auto own = items_.find(user);
    if (own == items_.end() || !own->second.erase(key)) return;
    --size_;
    forget_if_done(user);
  }

 private:
  void forget_if_done(uid_t user) {
    if (!items_.at(user).empty()) return;
    items_.erase(user);
    turns_.remove(user);
  }

  std::unordered_map<uid_t, KeyedQueue<Key, T>> items_;
  // These are the users who have items, and the first has the next turn.
  std::list<uid_t> turns_;
  uid_t last_served_ = static_cast<uid_t>(-1);
  size_t size_ = 0;
};

}  // namespace kcache::core
