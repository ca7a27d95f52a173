#pragma once

#include <algorithm>

#include "daemon/cluster/shared_tier.hpp"
#include "daemon/store/memory_cache.hpp"

namespace kcache::core {

// Remembers the entries that each refresh has made, so that a job compiles a kernel once however many of its
// processes ask for it. One that has been forgotten is only compiled once more.
using RefreshedEntries = MemoryCache<bool>;

// Holds one request's part in a refresh: the entries that would have served it, and that it must replace. For
// a request that is part of none, it lets every entry serve.
class Refresh {
 public:
  // `cluster` is null if there is none.
  Refresh(RefreshedEntries& refreshed, uid_t user, Tier& store, Tier* cluster)
      : refreshed_(refreshed), user_(user), store_(store), cluster_(cluster) {}

  // `name` is the request's `refresh`, which may be empty.
  void set_name(const std::string& name) {
    name_.reset();
    if (!name.empty()) name_ = Hasher().field("user", uint64_t{user_}).field("name", name).finish();
  }

  bool is_on() const { return name_.has_value(); }

  // Returns whether an entry that a search has found may be served. If not, it is noted as old.
  bool accepts(const Digest& key, const Tier::Found& found) {
    if (!is_on()) return true;
    // Only the node's own copy is known to be the new one.
    if (!found.entry && refreshed_.find(mark_of(key))) return true;
    if (std::ranges::count(old_keys_, key) == 0) old_keys_.push_back(key);
    if (!old_output_) old_output_ = found.output;
    return false;
  }

  // Returns the output of the first old entry, or null.
  const std::shared_ptr<const CompileOutput>& old_output() const { return old_output_; }

  // Removes the old entries from both tiers. Storing alone would leave one whose key differs from the new
  // entry's, as it does if the two have probed other paths.
  void remove_old() {
    for (const Digest& key : std::exchange(old_keys_, {})) {
      // Another request of this refresh may have stored the new entry meanwhile.
      if (!is_on() || refreshed_.find(mark_of(key))) continue;
      store_.remove(key);
      if (cluster_ != nullptr) cluster_->remove(key);
    }
  }

  // Notes that this entry has been stored in place of whatever had its key.
  void note_new(const Digest& key) {
    if (is_on()) refreshed_.insert(mark_of(key), std::make_shared<bool>(), 0, refreshed_.version());
  }

 private:
  Digest mark_of(const Digest& key) const {
    return Hasher().field("refresh", name_.value()).field("key", key).finish();
  }

  RefreshedEntries& refreshed_;
  const uid_t user_;
  Tier& store_;
  Tier* const cluster_;
  std::optional<Digest> name_;
  std::vector<Digest> old_keys_;
  std::shared_ptr<const CompileOutput> old_output_;
};

}  // namespace kcache::core
