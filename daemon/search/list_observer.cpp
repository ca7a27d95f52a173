#include "daemon/search/list_observer.hpp"

#include <algorithm>
#include <span>

namespace kcache::core {
namespace {

// Smaller lists are those of the store's memory cache, which all requests share.
constexpr uint64_t max_uncounted_bytes = 4 * mebibyte;
// A question is not extended beyond this size for the sake of later lists.
constexpr uint64_t max_extended_question_bytes = 64 * kibibyte;

}  // namespace

ListObserver::ListObserver(std::shared_ptr<const ProbeLists> lists, uid_t user, ClientQuestions& questions)
    : lists_(std::move(lists)), user_(user), questions_(questions) {
  const uint64_t bytes = size_of(*lists_);
  if (bytes <= max_uncounted_bytes || questions_.try_hold_lists(lists_.get(), bytes)) return;
  // The lists of other users must not get a request declined, so it goes on without them. If the rest exceed
  // the quota too, the Caller ends the request.
  const auto own = std::make_shared<ProbeLists>();
  std::ranges::copy_if(*lists_, std::back_inserter(*own),
                       [&](const ProbeList& list) { return is_own(list); });
  lists_ = own;
  static_cast<void>(questions_.hold(Holding::lists, size_of(*lists_)));
}

bool ListObserver::is_own(const ProbeList& list) const {
  return list.is_trusted || std::ranges::count(list.owners, user_) > 0;
}

void ListObserver::observe(const PathMap& map, const ProbeList& list, Done done) {
  if (++lists_observed_ == 1) {
    first_ = &list;
    return questions_.observe(map, list.paths, [this, done = std::move(done)](const auto& answers) {
      if (lists_->size() > 1) first_answers_ = answers;
      done(answers);
    });
  }
  if (!first_answers_.empty()) remember(first_->paths, std::exchange(first_answers_, {}));

  // The answers are put where these point.
  std::vector<Observation*> gaps;
  PathList unknown;
  const auto add_unknown = [&](const PathList& paths) {
    for (const std::string_view path : paths) {
      const auto [place, is_new] = known_.try_emplace(path);
      if (!is_new) continue;
      unknown.add(path);
      gaps.push_back(&place->second);
    }
  };
  add_unknown(list.paths);
  // A question also covers as many later lists as have been observed, so hundreds of lists take few
  // questions.
  const auto later = std::span(*lists_).subspan(static_cast<size_t>(&list - lists_->data()) + 1);
  for (const ProbeList& next : later.first(std::min(later.size(), lists_observed_))) {
    if (unknown.empty() || unknown.packed().size() > max_extended_question_bytes) break;
    if (is_own(next)) add_unknown(next.paths);
  }
  auto on_answers = [this, &list, gaps = std::move(gaps),
                     done = std::move(done)](const std::vector<Observation>& answers) {
    for (size_t index = 0; index < gaps.size(); ++index) *gaps[index] = answers[index];
    std::vector<Observation> observations;
    for (const std::string_view path : list.paths) observations.push_back(known_.at(path));
    done(observations);
  };
  questions_.observe(map, unknown, std::move(on_answers));
}

void ListObserver::remember(const PathList& paths, const std::vector<Observation>& observations) {
  size_t index = 0;
  for (const std::string_view path : paths) known_[path] = observations[index++];
}

}  // namespace kcache::core
