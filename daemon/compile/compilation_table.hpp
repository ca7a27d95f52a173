#pragma once

#include "daemon/compile/compilation.hpp"

namespace kcache::core {

// The compilations under way, by request key, so that an equal request can join one. It does not keep them
// alive, and they do not know of it. The Cache owns it, and it is used on the event loop only.
class CompilationTable {
 public:
  using WeakList = std::vector<std::weak_ptr<Compilation>>;

  explicit CompilationTable(const Compilation::Services& services) : services_(services) {}

  std::shared_ptr<Compilation> start(ResolvedRequest resolved, std::shared_ptr<Participant> leader,
                                     CompileOptions options);
  // Returns one that the request can wait for, other than those in `left`, or else null.
  std::shared_ptr<Compilation> find(const ResolvedRequest& resolved, const WeakList& left,
                                    bool only_own_user) const;

  // Returns a count that rises with each entry which a compilation stores under the request key. A lookup
  // that sees it move may have missed one. The count is kept for as long as anyone holds it.
  std::shared_ptr<uint64_t> store_count(const Digest& request);

  // Compilations that are still queued start over, to use the new snapshot.
  void on_snapshot(const Snapshot& snapshot);
  // Passes the tick on to each compilation, and forgets those that are over.
  void tick();
  size_t waiters() const;

 private:
  std::vector<std::shared_ptr<Compilation>> under_way() const;

  const Compilation::Services services_;
  std::unordered_map<Digest, std::weak_ptr<uint64_t>, DigestHash> store_counts_;
  // Each list has the oldest first.
  std::unordered_map<Digest, WeakList, DigestHash> compilations_;
};

}  // namespace kcache::core
