#pragma once

#include <map>

#include "daemon/cluster/shared_tier.hpp"

namespace kcache::core {

// Decides how long a request waits for a cluster that is far away. A job that has missed several times in a
// row will probably miss again, and must not pay more for round trips than for compiles.
//
// A compile can be broken off, so it starts at once, and even after one miss that was quicker than a turn. A
// client's build cannot, so the times of the tool's recent builds decide: it waits for a search until the
// streak's searches have cost as much as one build, and for its turn if builds are slow.
//
// The Cluster owns it, and it is used on the event loop only.
class MissStreaks {
 public:
  using Patience = SharedTier::Patience;

  void note_hit(uid_t user, const std::string& tool) { streaks_.erase({user, tool}); }

  void end_job(uid_t user) {
    std::erase_if(streaks_, [&](const auto& streak) { return streak.first.first == user; });
  }

  void note_miss(uid_t user, const std::string& tool, Duration build_time, TimePoint now) {
    if (streaks_.size() == max_streaks) streaks_.clear();
    Streak& streak = streaks_[{user, tool}];
    if (now - streak.last_miss > life + build_time) streak = {};
    streak = {streak.misses + 1, std::max(streak.slowest, build_time), now};
  }

  Patience patience(uid_t user, const std::string& tool, Duration round_trip, TimePoint now) const {
    const auto found = streaks_.find({user, tool});
    if (found == streaks_.end() || round_trip < shortest_far_round_trip) return Patience::for_turn;
    const auto& [misses, slowest, last_miss] = found->second;
    if (now - last_miss > life) return Patience::for_turn;
    if (tool.empty() && (misses >= shortest_streak || slowest < turn_round_trips * round_trip))
      return Patience::none;
    if (misses < shortest_streak) return Patience::for_turn;
    const bool is_slow =
        slowest >= std::min<Duration>(slow_round_trips * round_trip, std::chrono::seconds(1));
    if (slowest == Duration() || is_slow) return Patience::for_turn;
    return misses * round_trip > slowest ? Patience::none : Patience::for_search;
  }

 private:
  static constexpr size_t max_streaks = 4096;
  static constexpr int shortest_streak = 3;
  static constexpr int turn_round_trips = 3;
  // A turn then takes under a sixth of the build.
  static constexpr int slow_round_trips = 20;
  static constexpr std::chrono::milliseconds shortest_far_round_trip{5};
  static constexpr std::chrono::seconds life{30};

  struct Streak {
    int64_t misses = 0;
    Duration slowest = {};
    TimePoint last_miss = {};
  };

  std::map<std::pair<uid_t, std::string>, Streak> streaks_;
};

}  // namespace kcache::core
