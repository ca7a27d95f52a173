#pragma once

#include "daemon/base/task_threads.hpp"
#include "daemon/compile/variant.hpp"
#include "daemon/search/list_observer.hpp"

namespace kcache::core {

// Searches some tiers in turn for an entry under one request key. Each tier knows which paths the earlier
// entries of that key have probed. For each such list, the client says what it has at those paths, and that
// gives a result key to try.
//
// Its Lookup or BuildLookup owns it, and ends the search by dropping it.
class EntrySearch : public std::enable_shared_from_this<EntrySearch> {
 public:
  struct Hit {
    Digest key;
    Tier::Found found;
    Tier* tier = nullptr;
  };

  struct Query {
    Digest request;
    uid_t user = 0;
    // This says how the client's paths are named in the lists. It must outlive the search.
    const PathMap& paths;
    // It is given each entry that is found, with its probes. The search goes on if it returns false.
    std::function<bool(const Hit&, const PathList&)> accepts;
    bool file_times = false;
    // Unless this is set, the client is asked only about some of the lists that other users have left.
    bool trusts_other_users = false;
  };

  // It is given null for a miss.
  using Done = std::function<void(const Hit*)>;

  EntrySearch(Tiers tiers, Query query, ClientQuestions& questions, Done done)
      : tiers_(tiers), query_(std::move(query)), questions_(questions), done_(std::move(done)) {}

  // The search may end during this call, and its owner may then drop it.
  void start();
  // Returns what the client has shown of its files.
  const Variant& variant() const { return variant_; }

 private:
  auto callback(auto method) { return if_alive(weak_from_this(), std::bind_front(method, this)); }

  void on_lists(std::shared_ptr<const ProbeLists> lists);
  bool may_try_shared(const ProbeList& list);
  void try_next_list();
  void on_observed(const std::vector<Observation>& observations);
  void try_batch();
  void try_batch_after(size_t missing);
  void on_result(const Tier::Found& found);

  // The first of these is being searched.
  Tiers tiers_;
  const Query query_;
  ClientQuestions& questions_;
  const Done done_;

  Variant variant_;
  std::optional<ListObserver> observer_;
  // The search goes through the lists twice, and this counts its steps.
  size_t steps_ = 0;
  const ProbeList* list_ = nullptr;
  // These count the lists of other users that have been looked at.
  size_t shared_lists_ = 0;
  uint64_t shared_bytes_ = 0;
  // Result keys are tried in batches that double in size, starting with one key.
  std::vector<Digest> batch_;
  std::vector<const ProbeList*> batch_lists_;
  uint64_t batch_bytes_ = 0;
  size_t keys_tried_ = 0;
};

}  // namespace kcache::core
