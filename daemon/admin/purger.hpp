#pragma once

#include "daemon/admin/administration.hpp"
#include "daemon/cluster/sealed_store.hpp"
#include "daemon/store/served_bundles.hpp"

namespace kcache::core {

// Carries out the call Purge of admin.proto, in the store and in the cluster. It waits for the disk and the
// network, so it is called on the administration threads, any number at once.
class Purger {
 public:
  // It keeps only settings that cannot change. `shared` is null without a cluster.
  Purger(const Settings& settings, Store& store, const ServedBundles& bundles, Toolkits& toolkits,
         SealedStore* shared)
      : matches_driver_(settings.match_driver),
        cluster_is_read_only_(settings.cluster_read_only),
        store_(store),
        bundles_(bundles),
        toolkits_(toolkits),
        shared_(shared) {}

  Result<v1::PurgeResponse> purge(const Peer& caller, const v1::PurgeRequest& request) const;

 private:
  void purge_cluster(const std::vector<Digest>& keys, const v1::PurgeRequest& request,
                     v1::PurgeResponse& response) const;

  const bool matches_driver_;
  const bool cluster_is_read_only_;
  Store& store_;
  const ServedBundles& bundles_;
  Toolkits& toolkits_;
  SealedStore* const shared_;
};

}  // namespace kcache::core
