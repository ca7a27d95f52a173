#pragma once

#include "daemon/cache/list_observer.hpp"
#include "daemon/compile/variant.hpp"

namespace kcache::core {

// Searches one tier for an entry that serves one request. The tier knows which paths earlier compiles of the
// request have probed. For each such list, the client says what it has at those paths, and that gives a
// result key to try.
//
// Its Lookup owns it, and ends the search by dropping it. It is used on the event loop only.
class EntrySearch : public std::enable_shared_from_this<EntrySearch> {
 public:
  struct Hit {
    // This is the form of the request under which the entry was found. It lives as long as the search.
    const ResolvedRequest& resolved;
    Digest key;
    Tier::Found found;
  };

  // It is given null for a miss.
  using Done = std::function<void(const Hit*)>;

  EntrySearch(Tier& tier, const ResolvedRequest& resolved, ClientQuestions& questions, Done done)
      : tier_(tier), resolved_(resolved), questions_(questions), done_(std::move(done)) {}

  void start() { get_lists(); }
  // Returns what the client has shown for the lists of the request's own key.
  const Variant& variant() const { return variant_; }

 private:
  // Returns a callback that calls `method`, unless the search has been dropped by then.
  template <typename Argument>
  auto callback(void (EntrySearch::*method)(Argument));

  const ResolvedRequest& searched() const { return alternative_ ? alternatives_[*alternative_] : resolved_; }
  void get_lists();
  void on_lists(std::shared_ptr<const ProbeLists> lists);
  bool may_try_shared(const ProbeList& list);
  void try_next_list();
  void on_observed(const std::vector<Observation>& observations);
  void try_batch();
  void try_batch_after(size_t missing);
  bool may_serve(const Digest& key, const CompileOutput& output);
  void on_result(const Tier::Found& found);
  void try_next_alternative();

  Tier& tier_;
  const ResolvedRequest& resolved_;
  ClientQuestions& questions_;
  const Done done_;

  // These are made only when the request's own key has missed.
  std::vector<ResolvedRequest> alternatives_;
  std::optional<size_t> alternative_;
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
