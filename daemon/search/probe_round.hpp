#pragma once

#include <vector>

#include "common/base/result.hpp"
#include "common/request/items.hpp"
#include "daemon/search/stat_memo.hpp"

namespace kcache::core {

// Finds out what a client has at some paths, down to each file's digest. It asks for signatures first, and
// then for the digests that the stat memo cannot supply.
class ProbeRound {
 public:
  ProbeRound() = default;
  ProbeRound(PathList paths, bool trust_stat) : asked_(std::move(paths)), want_digests_(!trust_stat) {}

  ProbesQuestion question(uint64_t max_file_bytes) const { return {asked_, want_digests_, max_file_bytes}; }

  // Takes the client's answer to question(). Returns whether the round is complete. If it is not, question()
  // must be asked again.
  Result<bool> take(std::vector<Observation> report, const Peer& peer, StatMemo& memo);

  const std::vector<Observation>& observations() const { return observations_; }

 private:
  PathList asked_;
  bool want_digests_ = false;
  std::vector<Observation> observations_;
  // These are the indexes of the observations that the second question is about.
  std::vector<size_t> missing_;
};

}  // namespace kcache::core
