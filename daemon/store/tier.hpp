#pragma once

#include <functional>
#include <memory>
#include <span>
#include <unordered_set>

#include "common/base/digest.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

// Remembers the result keys whose outputs have been found fit to serve, because searching an output can take
// longer than the rest of a hit. `has_real_names` says whether stand-ins in the code count as a fault.
class CheckedKeys {
 public:
  bool contains(const Digest& key, bool has_real_names) const {
    return (has_real_names ? with_real_names_ : with_any_names_).contains(key);
  }

  void add(const Digest& key, bool has_real_names) {
    constexpr size_t max_keys = 32'768;
    auto& keys = has_real_names ? with_real_names_ : with_any_names_;
    if (keys.size() == max_keys) keys.clear();
    keys.insert(key);
  }

 private:
  std::unordered_set<Digest, DigestHash> with_real_names_;
  std::unordered_set<Digest, DigestHash> with_any_names_;
};

// The paths that an earlier compile of a request probed, as the compiler saw them.
struct ProbeList {
  Digest key;
  PathList paths;
  std::vector<uid_t> owners;
  // A list from a bundle is an administrator's choice, so every user's client may be asked about it.
  bool is_trusted = false;
};

// The newest comes first.
using ProbeLists = std::vector<ProbeList>;

inline uint64_t size_of(const ProbeLists& lists) {
  uint64_t bytes = 0;
  for (const ProbeList& list : lists) bytes += sizeof list + list.paths.packed().size();
  return bytes;
}

// A place that can hold entries. The store, the served bundles and the cluster are tiers, and a lookup
// searches all alike.
//
// The Cache owns its tiers, and only the event loop calls them. No call waits. Each `done` is called on the
// loop, either before the call returns or later.
class Tier {
 public:
  struct Found {
    // This is null for a miss.
    std::shared_ptr<const CompileOutput> output;
    // The cluster also gives the whole entry, so that it can be copied to the store.
    std::shared_ptr<const Entry> entry = nullptr;
  };

  virtual ~Tier() = default;

  // `done` gets the probe lists under a request key, and never null.
  virtual void get_lists(const Digest& request,
                         std::function<void(std::shared_ptr<const ProbeLists>)> done) = 0;
  // `key` is a result key. A hit counts as a use of the entry.
  virtual void get_result(const Digest& key, std::function<void(const Found&)> done) = 0;
  // Removes an entry, if it is there. That happens before any later write.
  virtual void remove(const Digest& key) = 0;
  // `done` gets the number of keys at the front that are known to have no result. A tier that can check many
  // keys as quickly as one overrides this.
  virtual void count_missing(const std::vector<Digest>& /*keys*/, const std::function<void(size_t)>& done) {
    done(0);
  }

  // Returns the driver versions for which entries have come here in bundles. No compiler of the daemon sees a
  // driver, so those entries serve every other version too.
  virtual std::vector<std::string> bundled_drivers() const { return {}; }

  CheckedKeys& checked_keys() { return checked_keys_; }

 private:
  CheckedKeys checked_keys_;
};

// Tiers are searched in this order, up to the first hit.
using Tiers = std::span<Tier* const>;

// The tier on this node, to which every new entry goes first.
class LocalTier : public Tier {
 public:
  struct Stored {
    std::shared_ptr<const Entry> entry;
    // This is false if the entry could not be written.
    bool is_kept = false;
    // These are some of the earlier entries that were made from the same source.
    std::vector<EntryInfo> relatives;
  };

  // `make_entry` may take long, and may be called on any thread. Relatives are needed only to explain a miss.
  virtual void put(std::function<Entry()> make_entry, uid_t owner, bool finds_relatives,
                   std::function<void(const Stored&)> done) = 0;
};

}  // namespace kcache::core
