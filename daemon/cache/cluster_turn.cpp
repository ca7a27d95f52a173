#include "daemon/cache/cluster_turn.hpp"

#include "daemon/cache/open_lookup.hpp"

namespace kcache::core {

void ClusterTurn::go_ahead(const Digest& request, const Variant& seen, std::vector<Digest> unsearched,
                           std::function<void()> on_overtaken) {
  auto done = [this, request, on_overtaken = std::move(on_overtaken)](SharedTier::Turn turn) {
    const bool is_overtaken = !turn.reservation;
    if (turn.reservation || turn.has_waited) on_turn(request, std::move(turn));
    if (!is_overtaken) return;
    race_.reset();
    was_overtaken_ = true;
    on_overtaken();
  };
  race_ = std::make_shared<SharedTier::Race>(
      SharedTier::Race{std::move(unsearched), seen.reservation_key(request), std::move(done)});
  cluster_->race(race_);
}

void ClusterTurn::after_miss(const Digest& request, const Variant& seen, std::function<void()> then) {
  // Nodes whose headers differ share a request key, and must not all compile one after another.
  constexpr int max_waits = 3;
  if (reservation_ || waits_ == max_waits) {
    give_up();
    return then();
  }
  auto take = [this, request, then = std::move(then)](SharedTier::Turn turn) {
    if (is_cancelled_) return;
    on_turn(request, std::move(turn));
    then();
  };
  cluster_->take_turn(seen.reservation_key(request), owner_.if_open(std::move(take)));
}

void ClusterTurn::after_hit(LocalTier& store, std::function<Entry()> make_copy, uid_t owner,
                            std::function<void()> then) {
  auto count = [this, then = std::move(then)](const LocalTier::Stored& /*stored*/) {
    if (is_cancelled_) return;
    ++counters_.cluster_hits;
    then();
  };
  store.put(std::move(make_copy), owner, /*finds_relatives=*/false, owner_.if_open(std::move(count)));
}

void ClusterTurn::on_turn(const Digest& request, SharedTier::Turn turn) {
  if (turn.reservation) {
    reservation_ = std::move(turn.reservation);
    reservation_->awaited = request;
    reservation_->holders.insert(this);
  } else if (turn.has_waited) {
    if (waits_ == 0) ++counters_.cluster_waits;
    ++waits_;
  } else {
    give_up();
  }
}

void ClusterTurn::give_up() {
  has_given_up_ = true;
  ++counters_.cluster_misses;
}

void ClusterTurn::drop_reservation() {
  if (std::exchange(race_, nullptr)) give_up();
  if (reservation_) reservation_->holders.erase(this);
  reservation_.reset();
}

void ClusterTurn::reset() {
  drop_reservation();
  has_given_up_ = false;
}

void ClusterTurn::cancel() {
  drop_reservation();
  is_cancelled_ = true;
}

std::optional<TimePoint> ClusterTurn::awaits_client_since() const {
  return owner_.questions().open_since();
}

Stage ClusterTurn::stage() const {
  return owner_.stage_of_worker();
}

Duration ClusterTurn::time_held_up() const {
  return owner_.time_held_up();
}

}  // namespace kcache::core
