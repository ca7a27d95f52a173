#include "daemon/search/entry_search.hpp"

#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

// A client looks through all of its own lists, but only so many of the newest that other users have left.
constexpr size_t max_shared_lists = 512;
constexpr uint64_t max_shared_bytes = 32 * mebibyte;
// The keys of one batch are made without a pause, so this bounds how long other requests wait for the loop.
constexpr uint64_t max_batch_bytes = 64 * kibibyte;

}  // namespace

void EntrySearch::start() {
  const auto self = shared_from_this();
  tiers_.front()->get_lists(query_.request, callback(&EntrySearch::on_lists));
}

void EntrySearch::on_lists(std::shared_ptr<const ProbeLists> lists) {
  observer_.emplace(std::move(lists), query_.user, questions_);
  steps_ = keys_tried_ = 0;
  try_next_list();
}

bool EntrySearch::may_try_shared(const ProbeList& list) {
  ++shared_lists_;
  shared_bytes_ += list.paths.packed().size();
  return shared_lists_ <= max_shared_lists && shared_bytes_ <= max_shared_bytes &&
         query_.paths.are_all_inside(list.paths);
}

// The user's own lists are tried in a first round, so that those of others cannot delay their hit.
void EntrySearch::try_next_list() {
  const ProbeLists& lists = observer_->lists();
  while (steps_ < 2 * lists.size()) {
    const bool is_first_round = steps_ < lists.size();
    list_ = &lists[steps_++ % lists.size()];
    const bool is_trusted = query_.trusts_other_users || observer_->is_own(*list_);
    if (is_trusted != is_first_round) continue;
    if (is_trusted || may_try_shared(*list_))
      return observer_->observe(query_.paths, *list_, callback(&EntrySearch::on_observed));
  }
  if (!batch_.empty()) return try_batch();
  tiers_ = tiers_.subspan(1);
  if (!tiers_.empty()) return start();
  done_(nullptr);
}

void EntrySearch::on_observed(const std::vector<Observation>& observations) {
  const ProbeList& list = *list_;
  const ProbeOutcomes seen(query_.file_times, observations);
  // If the request's own compile probes the same, it is declined when that ends.
  if (query_.paths.namesake_in(list.paths, seen.outcomes())) return try_next_list();
  batch_.push_back(result_key(query_.request, list.key, seen.outcomes()));
  batch_lists_.push_back(&list);
  variant_.note(list.key, batch_.back());
  batch_bytes_ += list.paths.packed().size();
  if (batch_.size() <= keys_tried_ && batch_bytes_ < max_batch_bytes) return try_next_list();
  try_batch();
}

void EntrySearch::try_batch() {
  batch_bytes_ = 0;
  if (batch_.size() <= 1) return try_batch_after(0);
  tiers_.front()->count_missing(batch_, callback(&EntrySearch::try_batch_after));
}

void EntrySearch::try_batch_after(size_t missing) {
  batch_.erase(batch_.begin(), batch_.begin() + static_cast<ptrdiff_t>(missing));
  batch_lists_.erase(batch_lists_.begin(), batch_lists_.begin() + static_cast<ptrdiff_t>(missing));
  keys_tried_ += missing;
  if (batch_.empty()) return try_next_list();
  tiers_.front()->get_result(batch_.front(), callback(&EntrySearch::on_result));
}

void EntrySearch::on_result(const Tier::Found& found) {
  const Hit hit{batch_.front(), found, tiers_.front()};
  if (!found.output || !query_.accepts(hit, batch_lists_.front()->paths)) return try_batch_after(1);
  done_(&hit);
}

}  // namespace kcache::core
