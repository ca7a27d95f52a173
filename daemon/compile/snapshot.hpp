#pragma once

#include "common/files/probe_outcomes.hpp"
#include "daemon/pool/snapshot_process.hpp"

namespace kcache::core {

// A compiler that has been paused after a prefix of its text. It is checked like an entry: it serves a
// request of its family that starts with the prefix, if the caller has the same at each path that it has
// probed.
//
// The Compilation that pauses fills it in, and its job's listener gives it to the Snapshots. It is used on
// the event loop only.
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

}  // namespace kcache::core
