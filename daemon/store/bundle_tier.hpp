#pragma once

#include <algorithm>

#include "daemon/store/async_store.hpp"
#include "daemon/store/served_bundles.hpp"

namespace kcache::core {

// Presents the served bundles as a tier. What their indexes can tell is answered at once. All else goes
// through the store's memory and readers, so the two tiers share one budget.
class BundleTier final : public Tier {
 public:
  BundleTier(const ServedBundles& bundles, Store& memory, AsyncStore& readers)
      : bundles_(bundles), memory_(memory), readers_(readers) {}

  void get_lists(const Digest& request, std::function<void(AsyncStore::Lists)> done) override {
    if (auto lists = bundles_.lists_in_index(request)) return done(std::move(lists));
    const Digest key = in_memory(request);
    const auto load = [this, request, key] {
      // One of these entries is usually asked for next.
      const auto keep = [this](const Entry& entry) {
        memory_.keep_in_memory(in_memory(entry.key), entry.output);
      };
      AsyncStore::Lists lists = std::make_shared<ProbeLists>(bundles_.load_lists(request, keep));
      memory_.keep_in_memory(key, lists);
      return lists;
    };
    readers_.get_lists(key, load, std::move(done));
  }

  void get_result(const Digest& key, std::function<void(const Found&)> done) override {
    if (!bundles_.has_entry(key)) return done({});
    const auto load = [this, key] {
      Found found{bundles_.load_output(key)};
      if (found.output) memory_.keep_in_memory(in_memory(key), found.output);
      return found;
    };
    readers_.get_result(in_memory(key), load, std::move(done));
  }

  void count_missing(const std::vector<Digest>& keys, const std::function<void(size_t)>& done) override {
    const auto first =
        std::ranges::find_if(keys, [this](const Digest& key) { return bundles_.has_entry(key); });
    done(static_cast<size_t>(first - keys.begin()));
  }

  std::vector<std::string> bundled_drivers() const override { return bundles_.drivers(); }

  // A bundle is never changed. The store's entry, which comes first, takes the place of one.
  void remove(const Digest& /*key*/) override {}

 private:
  // A caller may have a right to a bundle's entry and not to the store's of the same key, or the reverse. So
  // neither tier may find the other's in memory.
  static Digest in_memory(Digest key) {
    key.bytes.back() ^= 1;
    return key;
  }

  const ServedBundles& bundles_;
  Store& memory_;
  AsyncStore& readers_;
};

}  // namespace kcache::core
