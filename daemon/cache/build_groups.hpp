#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "daemon/base/task_threads.hpp"
#include "daemon/cluster/shared_tier.hpp"
#include "daemon/compile/variant.hpp"

namespace kcache::core {

// Holds what the open requests for one supplied result know of each other. They own it together, and it is
// used on the event loop only.
//
// Unlike the waiters of a Compilation, its members belong to no one builder. A builder that has stalled keeps
// its lease, and its late result serves those who have gone on to wait for another, or for another node.
struct BuildGroup {
  // A listener is given the entry that has just been supplied, or null if something else may have changed.
  using Listener = std::function<void(const std::shared_ptr<const Entry>&)>;

  struct Builder {
    const ReservationHolder& holder;
    const Variant& variant;
  };

  // These are the members whose clients have a lease, by the number of that lease.
  std::map<uint64_t, Builder> builders;
  // This is true from when a builder leaves until the members are next notified. Meanwhile a newcomer waits,
  // so that it does not take the lease ahead of them.
  bool awaits_takeover = false;
  // This counts the leases that have been given.
  uint64_t leases = 0;
  // These count the supplied entries that have been passed to the store, and those that it has written.
  uint64_t writes_begun = 0;
  uint64_t writes_ended = 0;
  // Each member that may wait for a builder has one, and the oldest is first.
  std::list<Listener> listeners;
};

// Finds the BuildGroup of each request key. The Cache owns it, and it is used on the event loop only.
class BuildGroups {
 public:
  explicit BuildGroups(Executor& loop) : loop_(loop) {}

  std::shared_ptr<BuildGroup> join(const Digest& request);
  // Calls the group's listeners in a later turn of the loop.
  void notify(std::shared_ptr<BuildGroup> group, std::shared_ptr<const Entry> supplied = nullptr);
  // Notifies every group, so that its members can look at the clock, and see if their builder has left.
  void tick();
  // Counts the members that wait for a builder, or for the chance to take over.
  size_t waiters() const;

 private:
  Executor& loop_;
  std::unordered_map<Digest, std::weak_ptr<BuildGroup>, DigestHash> groups_;
};

}  // namespace kcache::core
