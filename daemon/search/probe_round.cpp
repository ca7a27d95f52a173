#include "daemon/search/probe_round.hpp"

namespace kcache::core {

Result<bool> ProbeRound::take(std::vector<Observation> report, const Peer& peer, StatMemo& memo) {
  const bool is_second = !missing_.empty();
  PathList unknown;
  size_t index = 0;
  for (const std::string_view path : asked_) {
    if (index == report.size()) return Error::invalid("a report leaves out some paths");
    Observation& seen = report[index];
    if (want_digests_ && seen.kind == FileKind::regular) {
      return Error::invalid("a report leaves out a digest that was asked for");
    }
    const bool is_complete = memo.complete(peer, path, seen);
    if (!is_complete) {
      unknown.add(path);
      missing_.push_back(index);
    }
    if (is_second) observations_[missing_[index]] = seen;
    ++index;
  }
  if (index != report.size()) return Error::invalid("a report has more paths than were asked for");
  if (!is_second) observations_ = std::move(report);
  asked_ = std::move(unknown);
  want_digests_ = true;
  return asked_.empty();
}

}  // namespace kcache::core
