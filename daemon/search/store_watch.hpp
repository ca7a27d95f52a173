#pragma once

#include "daemon/compile/entry_writer.hpp"

namespace kcache::core {

// Tells one request when to search the store: at first, and again if an entry has been stored under its key
// since, which the last search may have missed.
class StoreWatch {
 public:
  // Call this before the others, and whenever the request has been given a key.
  void watch(EntryWriter& entries, const Digest& request) {
    count_ = entries.store_count(request);
    count_seen_.reset();
  }

  bool has_new_entry() const { return *count_ != count_seen_; }
  // `kept_back` is the number of searches that the request wants to have left for later.
  bool wants_search(int kept_back = 0) const {
    return !count_seen_ || (has_new_entry() && searches_ < max_searches - kept_back);
  }

  void note_search() {
    ++searches_;
    count_seen_ = *count_;
  }

 private:
  // Other clients, whose files differ, could keep storing entries under the same key for ever.
  static constexpr int max_searches = 8;

  std::shared_ptr<const uint64_t> count_;
  std::optional<uint64_t> count_seen_;
  int searches_ = 0;
};

}  // namespace kcache::core
