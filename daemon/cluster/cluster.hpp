#pragma once

#include <unordered_map>

#include "daemon/cluster/shared_store.hpp"
#include "daemon/settings.hpp"
#include "daemon/task_threads.hpp"

namespace kcache::core {

// The second tier, for the event loop, which never waits for it. `done` is called on the loop, within a
// bounded time. After one call has gone unanswered, all are misses at once until a probe is answered.
class Cluster {
 public:
  using Clock = std::chrono::steady_clock;

  // This node is compiling a request for all. The lease is renewed until the last holder lets go, but not
  // while the clients of all have stalled.
  struct Lease {
    Digest request;
    // When each holder asked its client something that is still unanswered.
    std::unordered_map<const void*, Clock::time_point> questions;
  };
  struct Turn {
    std::shared_ptr<Lease> lease;
    // Without a lease: whether another node's has ended meanwhile, so that it is worth looking again.
    bool has_waited = false;
  };

  struct Figures {
    // Empty while it answers.
    std::string trouble;
    // What it last refused a command with, unless it has taken an entry since.
    std::string refusal;
    uint64_t published = 0;
    uint64_t errors = 0;
    uint64_t rejected = 0;
    uint64_t bytes_read = 0;
    uint64_t bytes_written = 0;
  };

  // Null if the settings name no cluster. One that does not answer is no error.
  static Result<std::unique_ptr<SharedStore>> open_store(const Settings& settings);

  Cluster(const Settings& settings, SharedStore& store, Executor& loop);

  bool is_up() const { return is_up_; }

  // Never null.
  void get_lists(const Digest& request, std::function<void(std::shared_ptr<const ProbeLists>)> done);
  // Null for a miss.
  void get_entry(const Digest& key, std::function<void(std::shared_ptr<const Entry>)> done);
  // Takes the lease, or waits for the node that has it.
  void take_turn(const Digest& request, std::function<void(Turn)> done);
  void publish(std::shared_ptr<const Entry> entry, uid_t owner);

  void tick(Clock::time_point now);
  Figures figures() const;

  // From another thread, while the loop still runs.
  void stop();

 private:
  template <typename T>
  using Callbacks = std::unordered_map<Digest, std::vector<std::function<void(T)>>, DigestHash>;

  // The wait for another node's lease.
  struct Contest {
    std::vector<std::function<void(Turn)>> waiters;
    SharedStore::LeaseState seen;
    Clock::time_point since = Clock::now();
    Clock::time_point changed = since;
    Clock::time_point next_look = Clock::time_point::max();
  };

  template <typename T, typename Work, typename Done>
  void ask(Work work, Done done);
  template <typename T>
  bool note(const Result<T>& result);
  void probe();
  void look_at(const Digest& request);
  void settle(const Digest& request, const Turn& turn);
  std::shared_ptr<Lease> make_lease(const Digest& request);

  const Settings& settings_;
  const std::chrono::milliseconds timeout_;
  const bool is_read_only_;
  SharedStore& store_;
  Executor& loop_;

  // Equal questions share one call.
  Callbacks<std::shared_ptr<const ProbeLists>> awaited_lists_;
  Callbacks<std::shared_ptr<const Entry>> awaited_entries_;
  std::unordered_map<Digest, Contest, DigestHash> contests_;
  std::unordered_map<Digest, std::weak_ptr<Lease>, DigestHash> leases_;
  Clock::time_point next_upkeep_;

  std::atomic<bool> is_up_ = false;
  std::atomic<bool> in_upkeep_ = false;
  std::atomic<uint64_t> unpublished_bytes_ = 0;
  mutable std::mutex figures_mutex_;
  Figures figures_;
  // One that fails again soon after a probe is left alone for twice as long.
  Clock::duration pause_{};
  Clock::time_point up_since_;
  std::atomic<Clock::time_point> next_probe_ = Clock::time_point();

  TaskThreads readers_{4};
  // One, so that a lease is dropped only after its entry is there.
  TaskThreads writer_{1};
  TaskThreads upkeep_{1};
};

}  // namespace kcache::core
