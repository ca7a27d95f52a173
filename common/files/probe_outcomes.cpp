#include "common/files/probe_outcomes.hpp"

namespace kcache::core {

ProbeOutcomes::ProbeOutcomes(bool file_times, const std::vector<Observation>& observations)
    : file_times_(file_times) {
  if (observations.empty()) return;
  outcomes_.reserve(observations.size());
  first_probe_.reserve(observations.size());
  for (const Observation& seen : observations) add(seen);
}

const ProbeOutcome& ProbeOutcomes::add(const Observation& seen) {
  if (!is_regular(seen.kind)) return outcomes_.emplace_back(ProbeOutcome{seen.kind, 0, {}, 0});
  const auto index = static_cast<uint32_t>(outcomes_.size());
  const Inode inode{seen.signature.device, seen.signature.inode};
  const uint32_t first = first_probe_.try_emplace(inode, index).first->second;
  const int64_t mtime_seconds = file_times_ ? seen.signature.mtime_seconds() : 0;
  return outcomes_.emplace_back(ProbeOutcome{FileKind::regular, first, seen.digest, mtime_seconds});
}

}  // namespace kcache::core
