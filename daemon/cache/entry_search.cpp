#include "daemon/cache/entry_search.hpp"

#include <algorithm>

#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

// A client looks through all of its own lists, but only so many of the newest that other users have left.
constexpr size_t max_shared_lists = 512;
constexpr uint64_t max_shared_bytes = 32 * mebibyte;
// The keys of one batch are made without a pause, so this bounds how long other requests wait for the loop.
constexpr uint64_t max_batch_bytes = 64 * kibibyte;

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
  observer_.emplace(std::move(lists), resolved_.user, questions_);
  steps_ = 0;
  keys_tried_ = 0;
  shared_lists_ = 0;
  shared_bytes_ = 0;
  try_next_list();
}

bool EntrySearch::may_try_shared(const ProbeList& list) {
  ++shared_lists_;
  shared_bytes_ += list.paths.packed().size();
  return shared_lists_ <= max_shared_lists && shared_bytes_ <= max_shared_bytes &&
         searched().plan.paths.are_all_inside(list.paths);
}

// The user's own lists are tried in a first round, so that those of others cannot delay their hit.
void EntrySearch::try_next_list() {
  const ProbeLists& lists = observer_->lists();
  while (steps_ < 2 * lists.size()) {
    const bool is_first_round = steps_ < lists.size();
    list_ = &lists[steps_++ % lists.size()];
    if (observer_->is_own(*list_) != is_first_round) continue;
    if (is_first_round || may_try_shared(*list_))
      return observer_->observe(searched().plan.paths, *list_, callback(&EntrySearch::on_observed));
  }
  if (!batch_.empty()) return try_batch();
  try_next_alternative();
}

void EntrySearch::on_observed(const std::vector<Observation>& observations) {
  const CompilePlan& plan = searched().plan;
  const ProbeList& list = *list_;
  const ProbeOutcomes seen(plan.invocation.file_times, observations);
  // If the request's own compile probes the same, it is declined when that ends.
  if (plan.paths.namesake_in(list.paths, seen.outcomes())) return try_next_list();
  batch_.push_back(result_key(searched().key, list.key, seen.outcomes()));
  batch_lists_.push_back(&list);
  if (!alternative_) variant_.note(list.key, batch_.back());
  batch_bytes_ += list.paths.packed().size();
  if (batch_.size() <= keys_tried_ && batch_bytes_ < max_batch_bytes) return try_next_list();
  try_batch();
}

void EntrySearch::try_batch() {
  batch_bytes_ = 0;
  if (batch_.size() <= 1) return try_batch_after(0);
  tier_.count_missing(batch_, callback(&EntrySearch::try_batch_after));
}

void EntrySearch::try_batch_after(size_t missing) {
  batch_.erase(batch_.begin(), batch_.begin() + static_cast<ptrdiff_t>(missing));
  batch_lists_.erase(batch_lists_.begin(), batch_lists_.begin() + static_cast<ptrdiff_t>(missing));
  keys_tried_ += missing;
  if (batch_.empty()) return try_next_list();
  tier_.get_result(batch_.front(), callback(&EntrySearch::on_result));
}

bool EntrySearch::may_serve(const Digest& key, const CompileOutput& output) {
  const bool has_real_names = searched().plan.paths.has_real_names_in_code();
  if (tier_.checked_keys().contains(key, has_real_names)) return true;
  if (!searched().may_be_served(output, batch_lists_.front()->paths)) return false;
  tier_.checked_keys().add(key, has_real_names);
  return true;
}

void EntrySearch::on_result(const Tier::Found& found) {
  const Digest key = batch_.front();
  if (!found.output || !may_serve(key, *found.output)) return try_batch_after(1);
  const Hit hit{searched(), key, found};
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
