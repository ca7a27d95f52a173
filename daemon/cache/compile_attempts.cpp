#include "daemon/cache/compile_attempts.hpp"

#include <algorithm>

namespace kcache::core {

void CompileAttempts::find_pch(const ResolvedRequest& resolved, std::function<void()> then) {
  const PathMap& paths = resolved.plan.paths;
  if (!candidates_) {
    candidates_.emplace();
    if (!avoids_pch_) next_.prefix = precompiled_.prefix_key_of(resolved);
    if (next_.prefix) *candidates_ = precompiled_.find(*next_.prefix, resolved);
    std::erase_if(*candidates_, [&](const auto& pch) {
      return pch->owner != resolved.user && !paths.are_all_inside(pch->probes);
    });
    std::reverse(candidates_->begin(), candidates_->end());
    return then();
  }
  const std::shared_ptr<Pch> pch = candidates_->back();
  candidates_->pop_back();
  questions_.observe(paths.to_real(pch->probes),
                     [this, pch, then = std::move(then)](const std::vector<Observation>& files) {
                       if (ProbeOutcomes(false, files).outcomes() == pch->outcomes) {
                         next_.pch = pch;
                         next_.pch_files = files;
                       }
                       then();
                     });
}

CompileOptions CompileAttempts::take_options() {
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
    case Interruption::Cause::unfit_pch: avoids_pch_ = true; return {};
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
