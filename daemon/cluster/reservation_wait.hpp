#pragma once

#include <string>

#include "common/base/clock.hpp"

namespace kcache::core {

// A reservation ends by itself after this long, unless its node renews it. A renewal may take
// `cluster_timeout`.
inline constexpr std::chrono::milliseconds reservation_life(std::chrono::milliseconds cluster_timeout) {
  return std::chrono::milliseconds(2500) + cluster_timeout;
}

// This is the state of a reservation as the back end reports it.
struct ReservationState {
  // This is empty if there is no reservation, or if its value was not sealed with the cluster's key.
  std::string holder;
  // This differs after each renewal.
  std::string stamp;
  // This is true if the holder's compile is queued, so that another node may take the reservation over.
  bool is_offered = false;
};

// Decides how long to wait for another node's reservation. A reservation counts only while it is correctly
// sealed and keeps changing, so the back end cannot make a request wait for a compile that no node is
// running. The Cluster owns one for each awaited reservation, and uses it on the event loop.
class ReservationWait {
 public:
  enum class Verdict {
    // The caller should read the reservation again at next_look().
    keep_waiting,
    // There was no reservation at the first look.
    none_seen,
    // The reservation that was seen is over, so its entry may be there now.
    ended,
    // The holder has stopped renewing it, or is taking too long.
    give_up,
  };

  ReservationWait(TimePoint start, Duration life) : life_(life), start_(start), last_change_(start) {}

  Verdict look(ReservationState state, TimePoint now, Duration compile_timeout);
  TimePoint next_look() const { return next_look_; }
  const std::string& holder() const { return seen_.holder; }

 private:
  Duration life_;
  TimePoint start_;
  TimePoint last_change_;
  TimePoint next_look_;
  ReservationState seen_;
};

}  // namespace kcache::core
