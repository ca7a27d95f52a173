#pragma once

#include <unordered_set>

#include "common/base/clock.hpp"
#include "common/request/items.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// A request that holds a reservation. The Reservation does not own its holders, and calls them on the event
// loop.
class ReservationHolder {
 public:
  virtual ~ReservationHolder() = default;
  // Returns the time at which the request's client was asked a question that is still unanswered, if there is
  // one.
  virtual std::optional<TimePoint> awaits_client_since() const = 0;
  // A request that never needs one of this node's workers counts as compiling.
  virtual Stage stage() const { return Stage::compiling; }
  // Returns how long a client that is slow to send its files has held up the request's compile.
  virtual Duration time_held_up() const { return {}; }

  // Returns false if the request's client has stalled, at one question or over many.
  bool is_live(TimePoint now, Duration stall_timeout) const {
    const auto since = awaits_client_since();
    return (!since || now - *since <= stall_timeout) && time_held_up() <= stall_timeout;
  }
};

// A reservation says that this node is compiling a request for all nodes. Its holders share its ownership, on
// the event loop, and it ends when the last one releases it.
struct Reservation {
  // The reservation is renewed only while this is true, so that other nodes do not wait for a client that has
  // stalled.
  bool has_live_holder(TimePoint now, Duration stall_timeout) const {
    for (const ReservationHolder* holder : holders) {
      if (holder->is_live(now, stall_timeout)) return true;
    }
    return false;
  }

  // Returns the stage of the holder that has come furthest.
  Stage stage() const {
    Stage furthest = Stage::looking_up;
    for (const ReservationHolder* holder : holders) {
      const Stage stage = holder->stage();
      if (stage == Stage::compiling) return stage;
      if (stage == Stage::queued) furthest = stage;
    }
    return furthest;
  }

  Digest request;
  // This is the request key of the entry that other nodes wait for. It is published before the release.
  Digest awaited;
  std::unordered_set<const ReservationHolder*> holders;
};

// A tier that other nodes use too. The nodes take turns to compile what it lacks. As with every tier, the
// Cache owns it and only the event loop calls it.
class SharedTier : public Tier {
 public:
  struct Turn {
    // This is null if another node had the reservation, or if the tier has not answered.
    std::shared_ptr<Reservation> reservation;
    // This is true if another node's reservation has ended meanwhile, so that it is worth searching again.
    bool has_waited = false;
  };

  // Says what a request that has missed here should wait for before it is compiled.
  enum class Patience { for_turn, for_search, none };

  // A request that is being compiled without having waited for its turn. It ends when its owner drops it.
  struct Race {
    // These request keys have not been searched.
    std::vector<Digest> unsearched;
    // This is reserved if the compile turns out to be slow.
    Digest reservation;
    // It is called at most once. Without a reservation, another node has the entry or is compiling it.
    std::function<void(Turn)> done;
  };

  // An entry that has served a request. The last three fields are for a supplied result.
  struct Use {
    Digest request;
    Digest key;
    uint64_t bytes = 0;
    uid_t user = 0;
    Digest scope = {};
    std::string tool = {};
    bool has_label = false;
  };

  // A tier that is down is not searched at all.
  virtual bool is_up() const = 0;
  // Takes the reservation of a request key, or waits for the node that has it.
  virtual void take_turn(const Digest& request, std::function<void(Turn)> done) = 0;
  virtual void publish(std::shared_ptr<const Entry> entry, uid_t owner) = 0;

  // The rest only saves time. `tool` is that of a supplied result, and empty for a compile.
  virtual Patience patience(uid_t /*user*/, const std::string& /*tool*/,
                            const std::vector<Digest>& /*requests*/) const {
    return Patience::for_turn;
  }
  virtual void race(const std::shared_ptr<Race>& /*race*/) {}
  // Says that these request keys are about to be searched, one after another until one hits.
  virtual void expect(const std::vector<Digest>& /*requests*/) {}
  // Call this for each hit that may be shared, from whichever tier.
  virtual void note_use(const Use& /*use*/) {}
  // Call this too if the hit has come from this tier.
  virtual void note_hit(uid_t /*user*/, const std::string& /*tool*/) {}
};

}  // namespace kcache::core
