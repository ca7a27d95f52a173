// The part of Lookup that asks the cluster.

#include "daemon/cache/lookup.hpp"

namespace kcache::core {
namespace {

// Nodes whose headers differ share a request key, and must not all compile one after another.
constexpr int most_waits = 3;

}  // namespace

void Lookup::search_cluster() {
  lists_are_the_clusters_ = true;
  get_lists();
}

void Lookup::try_cluster_entry(const Digest& key) {
  flights_.cluster()->get_entry(key, [self = shared_from_this()](const std::shared_ptr<const Entry>& entry) {
    if (self->caller_ == nullptr) return;
    const Order& order = self->searched();
    if (!entry || needs_real_file_name(order, *entry->output)) return self->try_next_list();
    // It arrives with the paths of whoever compiled it, and this caller will be able to look at it.
    auto own = std::make_shared<Entry>(*entry);
    if (!order.request->is_link()) own->info.name = order.request->name;
    own->provenance.folders = order.plan.paths.folders();
    self->flights_.entries().put(std::move(own), self->peer_.uid, [self, entry](bool /*is_kept*/) {
      if (self->caller_ == nullptr) return;
      ++self->flights_.counters().cluster_hits;
      self->answer(self->searched(), entry->key, entry->output, Served::hit);
    });
  });
}

// With a new lease it searches once more, as the last holder may have finished just before.
void Lookup::after_cluster_search() {
  const auto give_up = [](Lookup& lookup) {
    lookup.is_done_with_cluster_ = true;
    ++lookup.flights_.counters().cluster_misses;
  };
  if (lease_ || cluster_waits_ == most_waits) {
    give_up(*this);
    return miss();
  }
  flights_.cluster()->take_turn(order_.key, [self = shared_from_this(), give_up](Cluster::Turn turn) {
    if (self->caller_ == nullptr) return;
    self->lease_ = std::move(turn.lease);
    if (turn.has_waited && self->cluster_waits_++ == 0) ++self->flights_.counters().cluster_waits;
    if (!turn.has_waited && !self->lease_) give_up(*self);
    self->miss();
  });
}

}  // namespace kcache::core
