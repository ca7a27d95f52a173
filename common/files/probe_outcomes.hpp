#pragma once

#include <unordered_map>
#include <vector>

#include "common/files/probe.hpp"

namespace kcache::core {

// Holds all that the compiler can learn from one probe, which is one look at a path.
struct ProbeOutcome {
  bool operator==(const ProbeOutcome&) const = default;

  // This is `regular` for every regular file.
  FileKind kind = FileKind::unknown;
  // For a regular file, this is the first probe that named the same file, as #pragma once goes by inode.
  uint32_t same_as = 0;
  Digest content;
  // This is zero unless file times show in the code.
  int64_t mtime_seconds = 0;
};

// Turns one client's observations, in the compiler's order, into outcomes.
class ProbeOutcomes {
 public:
  explicit ProbeOutcomes(bool file_times) : file_times_(file_times) {}
  ProbeOutcomes(bool file_times, const std::vector<Observation>& observations);

  // For a regular file, `seen.digest` must be set.
  const ProbeOutcome& add(const Observation& seen);
  const std::vector<ProbeOutcome>& outcomes() const { return outcomes_; }

 private:
  using Inode = std::pair<uint64_t, uint64_t>;
  struct InodeHash {
    // The multiplier is 2^64 divided by the golden ratio, which spreads the device number over all bits.
    size_t operator()(const Inode& inode) const { return inode.first * 0x9e3779b97f4a7c15 + inode.second; }
  };

  bool file_times_;
  std::vector<ProbeOutcome> outcomes_;
  std::unordered_map<Inode, uint32_t, InodeHash> first_probe_;
};

}  // namespace kcache::core
