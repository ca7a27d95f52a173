#pragma once

#include <unordered_map>

#include "daemon/search/client_questions.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// Finds out what a client has at the paths of one request's probe lists, one list after another. The lists
// have most of their paths in common, and the client is asked about each path only once.
//
// The search that goes through the lists owns it, and must keep it until its question is answered or dropped.
class ListObserver {
 public:
  using Done = std::function<void(const std::vector<Observation>&)>;

  // Large lists count against the user's quota.
  ListObserver(std::shared_ptr<const ProbeLists> lists, uid_t user, ClientQuestions& questions);

  const ProbeLists& lists() const { return *lists_; }
  // Returns whether the list is the user's own, or is trusted like one.
  bool is_own(const ProbeList& list) const;
  // `list` must be one of lists(), and `map` the same in every call. The last call must have been answered.
  void observe(const PathMap& map, const ProbeList& list, Done done);

 private:
  void remember(const PathList& paths, const std::vector<Observation>& observations);

  std::shared_ptr<const ProbeLists> lists_;
  const uid_t user_;
  ClientQuestions& questions_;
  size_t lists_observed_ = 0;
  // The first list is usually a hit, so its answers go into `known_` only when there is a second.
  const ProbeList* first_ = nullptr;
  std::vector<Observation> first_answers_;
  // The keys are views into the lists.
  std::unordered_map<std::string_view, Observation> known_;
};

}  // namespace kcache::core
