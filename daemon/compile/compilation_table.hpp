#pragma once

#include <deque>

#include "daemon/compile/compilation.hpp"

namespace kcache::core {

// The compilations under way, by request key, so that an equal request can join one. It does not keep them
// alive, and they do not know of it.
class CompilationTable {
 public:
  using WeakList = std::vector<std::weak_ptr<Compilation>>;

  // A request is refused again if the same probes give the same result key.
  struct Refusal {
    uid_t user = 0;
    Digest request;
    uint32_t max_files = 0;
    PathList probes;
    Digest result;
    Error error;
  };

  explicit CompilationTable(const Compilation::Services& services) : services_(services) {}

  std::shared_ptr<Compilation> start(ResolvedRequest resolved, const std::shared_ptr<Participant>& leader,
                                     CompileOptions options);
  // Returns one that the request can wait for, other than those in `left`, or else null.
  std::shared_ptr<Compilation> find(const ResolvedRequest& resolved, const Variant& variant,
                                    const WeakList& left, bool only_own_user) const;

  // Remembers a compile that has read more than max-files, so that the next one need not read them all again.
  void note_refusal(const Compilation& compilation);
  // Returns the latest for this user and request key under the present limit, or null.
  std::shared_ptr<const Refusal> find_refusal(const ResolvedRequest& resolved) const;

  // Compilations that are still queued start over, to use the new snapshot.
  void on_snapshot(const Snapshot& snapshot);
  // Passes the tick on to each compilation, and forgets those that are over.
  void tick();
  size_t waiters() const;

 private:
  std::vector<std::shared_ptr<Compilation>> under_way() const;

  const Compilation::Services services_;
  // The newest is first.
  std::deque<std::shared_ptr<const Refusal>> refusals_;
  // Each list has the oldest first.
  std::unordered_map<Digest, WeakList, DigestHash> compilations_;
};

}  // namespace kcache::core
