#include "daemon/cluster/reservation_wait.hpp"

#include <algorithm>

namespace kcache::core {

ReservationWait::Verdict ReservationWait::look(ReservationState state, TimePoint now,
                                               Duration compile_timeout) {
  constexpr std::chrono::seconds renewal_grace(1);
  constexpr std::chrono::seconds longest_interval(1);
  if (seen_.holder.empty() && state.holder.empty()) return Verdict::none_seen;
  if (!seen_.holder.empty() && state.holder != seen_.holder) return Verdict::ended;
  if (state.stamp != seen_.stamp) last_change_ = now;
  if (now - last_change_ > life_ + renewal_grace || now - start_ > compile_timeout) return Verdict::give_up;
  seen_ = std::move(state);
  // The interval is a tenth of the time waited so far. It grows because thousands of nodes may be waiting for
  // one long compile.
  next_look_ = now + std::min<Duration>((now - start_) / 10, longest_interval);
  return Verdict::keep_waiting;
}

}  // namespace kcache::core
