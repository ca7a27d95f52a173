#include "daemon/cache/compile_attempts.hpp"

namespace kcache::core {

void CompileAttempts::find_snapshot(const ResolvedRequest& resolved, std::function<void()> then) {
  if (!candidates_) {
    candidates_.emplace();
    // A refresh trusts nothing that an earlier compile has left.
    if (!avoids_snapshots_ && resolved.request->refresh.empty())
      next_.family = snapshots_.family_of(resolved);
    if (next_.family) *candidates_ = snapshots_.find(*next_.family, resolved);
    return then();
  }
  const std::shared_ptr<Snapshot> snapshot = candidates_->back();
  candidates_->pop_back();
  auto compare = [this, snapshot, file_times = resolved.keys_file_times(),
                  then = std::move(then)](const std::vector<Observation>& files) {
    if (ProbeOutcomes(file_times, files).outcomes() == snapshot->outcomes) {
      next_.snapshot = snapshot;
      next_.snapshot_files = files;
    }
    then();
  };
  questions_.observe(resolved.plan.paths, snapshot->probes, std::move(compare));
}

CompileOptions CompileAttempts::take_options() {
  // Starting over sends a request to the back of its user's queue, so that happens only a few times.
  constexpr int max_new_starts = 3;
  next_.takes_new_snapshots = ++attempts_ <= max_new_starts;
  CompileOptions after;
  after.is_heavy = next_.is_heavy;
  after.needs_time = next_.needs_time;
  candidates_.reset();
  return std::exchange(next_, std::move(after));
}

Result<> CompileAttempts::note(const Interruption& interruption) {
  constexpr int max_failures = 3;
  switch (interruption.cause) {
    // These two come up in the normal course of things, and at most once each.
    case Interruption::Cause::needs_time: next_.needs_time = true; [[fallthrough]];
    case Interruption::Cause::unfit_snapshot: avoids_snapshots_ = true; return {};
    case Interruption::Cause::short_of_memory: next_.is_heavy = true; break;
    case Interruption::Cause::accident: break;
  }
  if (++failures_ == max_failures) return Error{ErrorCode::busy, interruption.reason};
  return {};
}

void CompileAttempts::reset() {
  candidates_.reset();
  next_ = {};
}

}  // namespace kcache::core
