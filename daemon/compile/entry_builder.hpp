#pragma once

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

// Turns a compile's output into an entry, and gives that to the tiers if it may be served again. The
// CompilationTable owns one, which all compilations use. It is used on the event loop only.
class EntryBuilder {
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
  EntryBuilder(LocalTier& store, SharedTier* cluster, Counters& counters)
      : store_(store), cluster_(cluster), counters_(counters) {}

  // `done` is called once the store has the entry, or at once if it is not to be stored.
  void build(Parts parts, std::function<void(const Product&, bool is_stored)> done);

 private:
  LocalTier& store_;
  SharedTier* const cluster_;
  Counters& counters_;
};

}  // namespace kcache::core
