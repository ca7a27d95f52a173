#pragma once

#include "daemon/cache/build_groups.hpp"
#include "daemon/cache/cluster_turn.hpp"
#include "daemon/cache/open_lookup.hpp"
#include "daemon/cache/refresh.hpp"
#include "daemon/cache/supplied_entry.hpp"
#include "daemon/search/entry_search.hpp"
#include "daemon/search/store_watch.hpp"

namespace kcache::core {

// One request for a supplied result, on its way to an answer. Like Lookup it is a state machine, but on a
// miss its own client builds. A get ends before that step, and a put that replaces begins with it.
//
// The Session owns it, and it is used on the event loop only. It ends with Caller::finish() or with cancel().
class BuildLookup final : public OpenLookup, public std::enable_shared_from_this<BuildLookup> {
 public:
  // The parts of the daemon that it calls. All of them outlive it.
  struct Services {
    const Settings& settings;
    const Clock& clock;
    Counters& counters;
    StatMemo& memo;
    LocalTier& store;
    // This is null if there is no cluster.
    SharedTier* cluster;
    EntryWriter& entries;
    BuildGroups& groups;
    Executor& loop;
    // This runs the work on large results, for which the loop must not wait.
    Executor& background;
    RefreshedEntries& refreshed;
  };

  BuildLookup(const Services& services, Caller& caller, const Peer& peer, uint64_t id);

  // Call this once. The caller must hold the lookup during the call.
  Result<> start(const BuildRequest& request);

  ClientQuestions& questions() override { return questions_; }
  Stage stage() const override;

 private:
  enum class Step { search_store, wait_for_builder, search_cluster, miss, build };
  using Operation = BuildRequest::Operation;
  // This says what a notification of the group may end.
  enum class Wait { none, for_builder, for_cluster };

  Step next_step() const;
  void advance();
  bool is_building(uint64_t lease) const;
  std::optional<uint64_t> lease_to_await() const;
  void wait_for_builder();
  bool has_waited_too_long() const;
  void on_group_changed(const std::shared_ptr<const Entry>& supplied);

  void search(Tier& tier, std::function<void()> on_miss);
  void search_for_label(Tier& tier, std::function<void()> on_miss);
  void end_search(const std::function<void()>& on_miss);
  void on_hit(const EntrySearch::Hit& hit);
  void search_cluster();
  void race_cluster(std::vector<Digest> unsearched);
  void after_cluster_miss(SharedTier::Patience patience);

  void list_labels();
  void miss();
  void build();
  void on_supply(Supply supply);
  void store(Result<Entry> entry, std::string difference);
  void on_stored(const LocalTier::Stored& stored, const std::shared_ptr<BuildGroup>& group);

  void answer(const Digest& key, std::shared_ptr<const CompileOutput> output, Served served,
              std::vector<std::string> labels = {});
  void finish(const Result<Answer>& result) { OpenLookup::finish(shared_from_this(), result); }
  void stop_work() override;

  const Services services_;
  const uid_t user_;
  const TimePoint arrived_at_;
  ClientQuestions questions_;
  std::shared_ptr<EntrySearch> search_;
  StoreWatch store_watch_;
  ClusterTurn cluster_turn_;
  Refresh refresh_;
  // This says how the supplied result differs from the one that it replaces.
  std::string difference_;

  ScopedRequest request_;
  // The probes of a supplied result have no stand-ins.
  const PathMap exact_paths_{};
  std::shared_ptr<BuildGroup> group_;
  std::optional<std::list<BuildGroup::Listener>::iterator> listener_;
  uint64_t writes_before_search_ = 0;
  Wait wait_ = Wait::none;
  // The first is from all searches, and the second from the latest alone.
  Variant variant_;
  Variant last_search_;
  // The client is asked about these once, when the first search has missed.
  PathList likely_probes_;
  Variant at_likely_probes_;
  // These are numbers of the group's leases, or zero.
  uint64_t own_lease_ = 0;
  uint64_t awaited_lease_ = 0;
  int leases_awaited_ = 0;
  bool has_waited_ = false;
};

}  // namespace kcache::core
