#pragma once

#include <memory>
#include <unordered_map>

#include "daemon/base/task_threads.hpp"
#include "daemon/cache/open_lookup.hpp"
#include "daemon/cache/supplied_entry.hpp"
#include "daemon/compile/wait_queue.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

class BuildLookup;

// Holds what the open requests for one supplied result know of each other. They own it together.
struct BuildGroup {
  // The waiters belong to no one builder. So the late result of a builder that has stalled serves those who
  // have gone on to wait for another, or for another node.
  WaitQueue<BuildLookup> members;
  // These count the supplied entries that have been passed to the store, and those that it has written.
  uint64_t writes_begun = 0;
  uint64_t writes_ended = 0;
  // This has what `writes_begun` became when each result key was last passed to the store.
  std::unordered_map<Digest, uint64_t, DigestHash> last_writes;
};

// Finds the BuildGroup of each request key.
class BuildGroups {
 public:
  explicit BuildGroups(Executor& loop) : loop_(loop) {}

  std::shared_ptr<BuildGroup> join(const Digest& request);
  // Wakes the group's waiters in a later turn of the loop.
  void notify(std::shared_ptr<BuildGroup> group, std::shared_ptr<const Entry> supplied = nullptr);
  // Notifies every group, so that its members can look at the clock, and see if their builder has left.
  void tick();
  // Counts the members that wait for a builder, or for the chance to take over.
  size_t waiters() const;

 private:
  Executor& loop_;
  std::unordered_map<Digest, std::weak_ptr<BuildGroup>, DigestHash> groups_;
};

// One request for a supplied result, on its way to an answer. On a miss its own client builds. A get ends
// before that step, and a put that replaces begins with it.
class BuildLookup final : public OpenLookup {
 public:
  // The further parts of the daemon that it calls.
  struct Parts {
    BuildGroups& groups;
    Executor& loop;
    // This runs the work on large results, for which the loop must not wait.
    Executor& background;
    // The served bundles' entries in these scopes serve this caller too.
    std::vector<Digest> open_scopes = {};
  };

  BuildLookup(const LookupServices& services, const Parts& parts, Caller& caller, const Peer& peer,
              uint64_t id)
      : OpenLookup(services, caller, peer, id), parts_(parts) {}

  // Call this once.
  Result<> start(const BuildRequest& request);
  // It is given the entry that has just been supplied, or null if something else may have changed.
  void on_group_changed(const std::shared_ptr<const Entry>& supplied);

  Stage stage() const override;

 private:
  enum class Step { search_store, search_open_scope, wait_for_builder, search_cluster, miss, build };
  using Operation = BuildRequest::Operation;
  // This says what a notification of the group may end.
  enum class Wait { none, for_builder, for_cluster, for_write };

  Step next_step() const;
  void advance() override;
  std::shared_ptr<BuildLookup> as_member() { return {shared_from_this(), this}; }
  bool is_building(const std::shared_ptr<BuildLookup>& member) const;
  std::shared_ptr<BuildLookup> builder_to_await() const;
  bool must_wait() const;
  void wait_for_builder();
  bool has_waited_too_long() const;

  Tiers own_tiers() const;
  Tiers bundle_tiers() const { return services_.local_tiers().subspan(1); }
  void search(Tiers tiers, std::function<void()> on_miss);
  void search_for_label(Tiers tiers, std::function<void()> on_miss);
  void search_open_scope();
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
  void yield_to_write(const Digest& key);
  void on_stored(const LocalTier::Stored& stored, const std::shared_ptr<BuildGroup>& group);

  void answer(const Digest& key, std::shared_ptr<const CompileOutput> output, Served served,
              std::vector<std::string> labels = {});
  void stop_work() override;

  const Parts parts_;
  // This says how the supplied result differs from the one that it replaces.
  std::string difference_;

  ScopedRequest request_;
  // These are its keys in the open scopes that have not been searched yet.
  std::vector<Digest> open_keys_;
  // The probes of a supplied result have no stand-ins.
  const PathMap exact_paths_{};
  std::shared_ptr<BuildGroup> group_;
  uint64_t writes_before_search_ = 0;
  Wait wait_ = Wait::none;
  // This is the result key for Wait::for_write.
  Digest awaited_write_;
  // The client is asked about these once, when the first search has missed.
  PathList likely_probes_;
  Variant at_likely_probes_;
  std::weak_ptr<BuildLookup> awaited_builder_;
  int builders_awaited_ = 0;
  bool has_waited_ = false;
};

}  // namespace kcache::core
