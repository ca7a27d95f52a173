#pragma once

#include "daemon/base/counters.hpp"
#include "daemon/cluster/shared_tier.hpp"
#include "daemon/compile/variant.hpp"
#include "daemon/search/client_questions.hpp"

namespace kcache::core {

class OpenLookup;

// Decides, for one request, when to stop searching the cluster and compile here. After a miss the request
// takes the reservation, or waits for the node that has it. Either way it searches once more, as that node
// may just have finished. A request that is not worth those round trips goes ahead instead, and races the
// cluster.
class ClusterTurn final : public ReservationHolder {
 public:
  // `cluster` is null if there is none.
  ClusterTurn(SharedTier* cluster, Counters& counters, OpenLookup& owner)
      : cluster_(cluster), counters_(counters), owner_(owner) {}

  bool wants_search() const {
    return cluster_ != nullptr && cluster_->is_up() && !has_given_up_ && !is_cancelled_ && !race_;
  }
  // These say whether the request should go ahead, before a search of the cluster and after one has missed.
  bool skips_search(SharedTier::Patience patience) const {
    return patience == SharedTier::Patience::none && !was_overtaken_ && skips_turn(patience);
  }
  bool skips_turn(SharedTier::Patience patience) const {
    return patience != SharedTier::Patience::for_turn && !reservation_ && waits_ == 0;
  }
  // The request is compiled here at once. If another node turns out to be ahead, wants_search() becomes true
  // again, and `on_overtaken` is called. `seen` is what the client has shown of its files.
  void go_ahead(const Digest& request, const Variant& seen, std::vector<Digest> unsearched,
                std::function<void()> on_overtaken);
  // Call this when a search of the cluster has missed.
  void after_miss(const Digest& request, const Variant& seen, std::function<void()> then);
  // Call this when one has hit. It copies the entry to `store` before it calls `then`.
  void after_hit(LocalTier& store, std::function<Entry()> make_copy, uid_t owner, std::function<void()> then);

  // The request is compiled here, whatever other nodes do.
  void give_up();
  // Lets other nodes compile the request.
  void drop_reservation();
  // The request's key has changed, so the cluster has to be searched anew.
  void reset();
  // The request has no more use for the cluster. A reservation that arrives later is not kept, and no `then`
  // is called.
  void cancel();

  std::optional<TimePoint> awaits_client_since() const override;
  Stage stage() const override;
  Duration time_held_up() const override;

 private:
  void on_turn(const Digest& request, SharedTier::Turn turn);

  SharedTier* const cluster_;
  Counters& counters_;
  OpenLookup& owner_;
  std::shared_ptr<Reservation> reservation_;
  std::shared_ptr<SharedTier::Race> race_;
  bool was_overtaken_ = false;
  int waits_ = 0;
  bool has_given_up_ = false;
  bool is_cancelled_ = false;
};

}  // namespace kcache::core
