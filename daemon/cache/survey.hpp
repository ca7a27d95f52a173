#pragma once

#include <vector>

#include "common/items.hpp"
#include "common/result.hpp"
#include "daemon/cache/stat_memo.hpp"

namespace kcache::core {

// Finds out what a client has at some paths, down to each file's digest. It asks for signatures
// first, and then for the digests that the stat memo cannot supply.
class Survey {
 public:
  Survey() = default;
  Survey(PathList paths, bool trust_stat) : asked_(std::move(paths)), want_digests_(!trust_stat) {}

  ProbesQuestion question(uint64_t max_file_bytes) const { return {asked_, want_digests_, max_file_bytes}; }

  // Returns whether the survey is complete. If not, there is a new question.
  Result<bool> take(std::vector<Observation> report, const Peer& peer, StatMemo& memo);

  const std::vector<Observation>& observations() const { return observations_; }

 private:
  PathList asked_;
  bool want_digests_ = false;
  std::vector<Observation> observations_;
  // Which observations the second question is about.
  std::vector<size_t> missing_;
};

}  // namespace kcache::core
