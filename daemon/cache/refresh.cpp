#include "daemon/cache/refresh.hpp"

#include <algorithm>

namespace kcache::core {

void Refresh::set_name(const std::string& name) {
  name_.reset();
  if (!name.empty()) name_ = Hasher().field("user", uint64_t{user_}).field("name", name).finish();
}

Digest Refresh::mark_of(const Digest& key) const {
  return Hasher().field("refresh", name_.value()).field("key", key).finish();
}

bool Refresh::accepts(const Digest& key, const Tier::Found& found) {
  if (!is_on()) return true;
  // Only the node's own copy is known to be the new one.
  if (!found.entry && refreshed_.find(mark_of(key))) return true;
  if (std::ranges::count(old_keys_, key) == 0) old_keys_.push_back(key);
  if (!old_output_) old_output_ = found.output;
  return false;
}

void Refresh::remove_old() {
  for (const Digest& key : std::exchange(old_keys_, {})) {
    // Another request of this refresh may have stored the new entry meanwhile.
    if (!is_on() || refreshed_.find(mark_of(key))) continue;
    store_.remove(key);
    if (cluster_ != nullptr) cluster_->remove(key);
  }
}

void Refresh::note_new(const Digest& key) {
  if (is_on()) refreshed_.insert(mark_of(key), std::make_shared<bool>(), 0, refreshed_.version());
}

}  // namespace kcache::core
