#pragma once

#include <list>

#include "common/files/probe_outcomes.hpp"
#include "daemon/base/counters.hpp"
#include "daemon/base/task_threads.hpp"
#include "daemon/compile/pause_planner.hpp"
#include "daemon/compile/resolved_request.hpp"
#include "daemon/pool/snapshot_process.hpp"
#include "daemon/toolkits/toolkit.hpp"

namespace kcache::core {

// A compiler that has been paused after a prefix of its text. It is checked like an entry: it serves a
// request of its family that starts with the prefix, if the caller has the same at each path that it has
// probed.
//
// The Compilation that pauses fills it in, and its job's listener gives it to the Snapshots.
struct Snapshot {
  bool fits_name(const std::string& other) const {
    return fit == SnapshotFit::any_name || (fit == SnapshotFit::same_length && other.size() == name.size()) ||
           other == name;
  }
  Digest family;
  std::string prefix;
  // `fit` says how the name of a program that it serves may differ from `name`.
  SnapshotFit fit = SnapshotFit::none;
  std::string name;
  PathList probes;
  std::vector<ProbeOutcome> outcomes;
  // The paused compiler knows the file at each probe by this number: see ServedFile::identity.
  std::vector<uint64_t> identities;
  // See SnapshotRules::may_test_for_files().
  bool may_test_for_files = false;
  // This is set once the probes have been filled in.
  bool has_probes = false;
  // Reading the prefix took this long.
  std::chrono::milliseconds took{};
  uid_t owner = 0;
  std::shared_ptr<SnapshotProcess> process;

  TimePoint used_at;
  uint64_t uses = 0;
  // This counts the compiles that had to be repeated without it.
  uint64_t failures = 0;
};

// Keeps the snapshots within their budget, and finds those that may serve a request. It has `background` run
// canaries and end processes, as both block.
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

// Snapshots depend on how a compiler works inside, so each toolkit must show that they work. This compiles
// the two requests of its tool's Canary in the plain way, and then through a snapshot. It returns an error
// unless all outputs are equal. It blocks for the time of four small compiles.
Result<> run_canary(const std::shared_ptr<Toolkit>& toolkit, const Settings& settings);

}  // namespace kcache::core
