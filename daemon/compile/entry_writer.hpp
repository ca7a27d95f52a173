#pragma once

#include <unordered_map>

#include "daemon/base/counters.hpp"
#include "daemon/cluster/shared_tier.hpp"
#include "daemon/compile/resolved_request.hpp"

namespace kcache::core {

// What a compile has made. It holds for whoever has the same files as the compile's leader.
struct Product {
  // This is the result key.
  Digest key;
  std::shared_ptr<const CompileOutput> output;
};

// The way of every new entry into the tiers, whether it was compiled or supplied. It stores the entry, counts
// why it was missing, and publishes it.
class EntryWriter {
 public:
  struct Parts {
    const ResolvedRequest& resolved;
    const PathList& probes;
    const std::vector<ProbeOutcome>& outcomes;
    CompileOutput output;
    // The compiler was given the real time, so its output is good for now only.
    bool has_real_time = false;
  };

  // `cluster` is null if there is none.
  EntryWriter(LocalTier& store, SharedTier* cluster, Counters& counters)
      : store_(store), cluster_(cluster), counters_(counters) {}

  // `make_entry` may take long, as it is not called on the loop.
  void put(std::function<Entry()> make_entry, uid_t owner, bool may_publish,
           std::function<void(const LocalTier::Stored&)> done);
  // Makes an entry of a compile's output. `done` is called once the store has it, or at once if it may not be
  // served again.
  void put_compiled(Parts parts, std::function<void(const Product&)> done);

  // Returns a count that rises with each entry that is stored under the request key. It is kept for as long
  // as anyone holds it.
  std::shared_ptr<const uint64_t> store_count(const Digest& request);
  // Forgets the counts that nobody holds.
  void tick();

 private:
  LocalTier& store_;
  SharedTier* const cluster_;
  Counters& counters_;
  std::unordered_map<Digest, std::weak_ptr<uint64_t>, DigestHash> store_counts_;
};

}  // namespace kcache::core
