#include "daemon/cache/entry_search.hpp"

#include <algorithm>

#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

// A client looks through only this many of the newest lists for those of other users. All of its own are
// tried.
constexpr size_t max_shared_lists = 32;

}  // namespace

template <typename Argument>
auto EntrySearch::callback(void (EntrySearch::*method)(Argument)) {
  return [weak = weak_from_this(), method](Argument argument) {
    if (const auto self = weak.lock()) ((*self).*method)(std::forward<Argument>(argument));
  };
}

void EntrySearch::get_lists() {
  tier_.get_lists(searched().key, callback(&EntrySearch::on_lists));
}

void EntrySearch::on_lists(std::shared_ptr<const ProbeLists> lists) {
  lists_ = std::move(lists);
  lists_tried_ = 0;
  try_next_list();
}

void EntrySearch::try_next_list() {
  const PathMap& paths = searched().plan.paths;
  while (lists_tried_ < lists_->size()) {
    const ProbeList& list = (*lists_)[lists_tried_++];
    const bool is_own = std::ranges::count(list.owners, resolved_.user) > 0;
    if (is_own || (lists_tried_ <= max_shared_lists && paths.are_all_inside(list.paths)))
      return questions_.observe(paths.to_real(list.paths), callback(&EntrySearch::on_observed));
  }
  try_next_alternative();
}

void EntrySearch::on_observed(const std::vector<Observation>& observations) {
  const CompilePlan& plan = searched().plan;
  const ProbeList& list = (*lists_)[lists_tried_ - 1];
  const ProbeOutcomes seen(plan.invocation.file_times, observations);
  // If the request's own compile probes the same, it is declined when that ends.
  if (plan.paths.namesake_in(list.paths, seen.outcomes())) return try_next_list();
  result_key_ = result_key(searched().key, list.key, seen.outcomes());
  tier_.get_result(result_key_, callback(&EntrySearch::on_result));
}

void EntrySearch::on_result(const Tier::Found& found) {
  // Release 0.1.0 stored results whose symbols have the stand-in for a name.
  if (!found.output || searched().needs_real_file_name(*found.output)) return try_next_list();
  const Hit hit{searched(), result_key_, found};
  done_(&hit);
}

void EntrySearch::try_next_alternative() {
  if (!alternative_) alternatives_ = resolved_.alternatives();
  const size_t next = alternative_ ? *alternative_ + 1 : 0;
  if (next == alternatives_.size()) return done_(nullptr);
  alternative_ = next;
  get_lists();
}

}  // namespace kcache::core
