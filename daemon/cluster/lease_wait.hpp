#pragma once

#include <string>

#include "common/base/clock.hpp"

namespace kcache::core {

// A lease ends by itself after this long, unless its node renews it.
inline constexpr std::chrono::milliseconds lease_life{3000};

// This is the state of a lease as Redis reports it.
struct LeaseState {
  // This is empty if there is no lease, or if its value was not sealed with the cluster's key.
  std::string holder;
  // This differs after each renewal.
  std::string stamp;
  // This is true if the holder's compile is queued, so that another node may take the lease over.
  bool is_offered = false;
};

// Decides how long to wait for another node's lease. A lease counts only while it is correctly sealed and
// keeps changing, so Redis cannot make a request wait for a compile that no node is running. The Cluster owns
// one for each awaited lease, and uses it on the event loop.
class LeaseWait {
 public:
  enum class Verdict {
    // The caller should read the lease again at next_look().
    keep_waiting,
    // There was no lease at the first look.
    none_seen,
    // The lease that was seen is over, so its entry may be there now.
    ended,
    // The holder has stopped renewing it, or is taking too long.
    give_up,
  };

  explicit LeaseWait(TimePoint start) : start_(start), last_change_(start) {}

  Verdict look(LeaseState state, TimePoint now, Duration compile_timeout);
  TimePoint next_look() const { return next_look_; }
  const std::string& holder() const { return seen_.holder; }

 private:
  TimePoint start_;
  TimePoint last_change_;
  TimePoint next_look_;
  LeaseState seen_;
};

}  // namespace kcache::core
