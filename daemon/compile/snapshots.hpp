#pragma once

#include <list>

#include "daemon/base/counters.hpp"
#include "daemon/base/task_threads.hpp"
#include "daemon/compile/pause_planner.hpp"
#include "daemon/compile/resolved_request.hpp"
#include "daemon/compile/snapshot.hpp"

namespace kcache::core {

// Keeps the snapshots within their budget, and finds those that may serve a request. The Cache owns it, and
// it is used on the event loop only. It has `background` run canaries and end processes, as both block.
class Snapshots {
 public:
  Snapshots(const Settings& settings, const Clock& clock, Executor& background, Counters& counters)
      : settings_(settings), clock_(clock), background_(background), counters_(counters) {}

  // Starts the toolkit's canary, unless it has had one or could have no snapshots anyway.
  void check(const std::shared_ptr<Toolkit>& toolkit);
  // Returns nothing if this request can neither use a snapshot nor leave one.
  std::optional<Digest> family_of(const ResolvedRequest& resolved);

  // Returns the snapshots that may serve the request, with the longest last. The caller must still check that
  // its client has their files.
  std::vector<std::shared_ptr<Snapshot>> find(const Digest& family, const ResolvedRequest& resolved) const;
  // Returns whether a snapshot of the request's own family may serve it.
  static bool may_serve(const Snapshot& snapshot, const ResolvedRequest& resolved);
  // Returns after how many bytes a compile that starts from `from`, which may be null, should pause.
  std::optional<size_t> plan_pause(const Digest& family, const ResolvedRequest& resolved,
                                   const Snapshot* from);

  // Returns how much of the budget is free once a compile has taken the spare worker of `from`, which may be
  // null.
  uint64_t room_for_spare(const Snapshot* from) const;

  void keep(std::shared_ptr<Snapshot> snapshot);
  void note_use(const std::shared_ptr<Snapshot>& snapshot);
  // This is called with each snapshot that is kept.
  std::function<void(const Snapshot&)> on_kept;

  // Drops the snapshots that are over the budget, idle, dead or often failing.
  void maintain();

 private:
  using List = std::list<std::shared_ptr<Snapshot>>;

  bool is_worth_keeping(const Snapshot& snapshot) const;
  uint64_t bytes_of_all(const Snapshot* without_spare) const;
  void retire(List::iterator snapshot);

  const Settings& settings_;
  const Clock& clock_;
  Executor& background_;
  Counters& counters_;
  PausePlanner planner_;
  // The most recently used comes first.
  List kept_;
  // These are ended as soon as nothing else uses them.
  std::list<std::shared_ptr<SnapshotProcess>> retired_;
};

}  // namespace kcache::core
