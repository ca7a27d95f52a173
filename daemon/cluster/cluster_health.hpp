#pragma once

#include <deque>

#include "common/base/mutex.hpp"
#include "daemon/cluster/sealed_store.hpp"

namespace kcache::core {

// Knows whether the back end answers, how fast, and what has gone wrong. After one call has gone unanswered,
// no other is made until the back end answers a probe. The Cluster owns it, and any thread may call it.
class ClusterHealth {
 public:
  struct Figures {
    // This says why the cluster is not being used, and is empty while it answers.
    std::string trouble = "it has not answered yet";
    // This is the error with which the back end last refused a call. It is cleared when that accepts an
    // entry.
    std::string refusal;
    // This is the last error of any kind, and is never cleared.
    std::string last_failure;
    uint64_t published = 0;
    uint64_t unsent = 0;
    uint64_t errors = 0;
    uint64_t skipped = 0;
    uint64_t rejected = 0;
    uint64_t bytes_read = 0;
    uint64_t bytes_written = 0;
  };

  ClusterHealth(const Clock& clock, SealedStore& store, bool is_read_only)
      : clock_(clock), store_(store), is_read_only_(is_read_only) {}

  // Makes a call about `count` keys unless the cluster is down, and returns whether it has succeeded.
  template <typename Work>
  bool attempt(Work work, size_t count = 1) {
    if (count == 0) return true;
    if (!is_up_) {
      note_skipped(count);
      return false;
    }
    const auto result = work();
    if (!result) note_failure(result.error());
    return static_cast<bool>(result);
  }

  // This calls the back end, if that is down and its pause is over.
  void probe_if_due();

  bool is_up() const { return is_up_; }
  // Returns how often the back end has come up.
  uint64_t recoveries() const { return recoveries_; }
  // Returns the shortest of the recent times, as a busy node makes any of them look long.
  Duration round_trip() const;
  Figures figures() const;

  void note_round_trip(Duration took);
  void note_skipped(size_t count);
  void note_published();
  void note_unsent();

 private:
  void note_failure(const Error& error);

  const Clock& clock_;
  SealedStore& store_;
  const bool is_read_only_;
  std::atomic<bool> is_up_ = false;
  std::atomic<uint64_t> recoveries_ = 0;
  std::atomic<TimePoint> next_probe_ = TimePoint();

  mutable Mutex mutex_;
  Figures figures_ KCACHE_GUARDED_BY(mutex_);
  // This is the wait before the next probe. It doubles each time that the back end fails again soon after it
  // has answered a probe.
  Duration pause_ KCACHE_GUARDED_BY(mutex_) = {};
  TimePoint up_since_ KCACHE_GUARDED_BY(mutex_);
  std::deque<Duration> round_trips_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
