#pragma once

#include <kcache/v1/admin.pb.h>

#include "daemon/cache/cache.hpp"

namespace kcache::core {

// These two carry out the calls Status and Stats of admin.proto. They read the Cache, so they must be called
// on the event loop.
v1::StatusResponse report_status(const Settings& settings, const Cache& cache, const Toolkits& toolkits,
                                 const ServedBundles& bundles, const Peer& peer, std::chrono::seconds uptime);
v1::StatsResponse report_stats(const Cache& cache, const Peer& peer);

// Any thread may call this one. The caller is served the supplied entries of `scopes`.
v1::Targets report_targets(const BundleTargets& targets, const Settings& settings,
                           const std::vector<Digest>& scopes);

// In these two, the first argument is null without a cluster. The second blocks, so the loop must not call
// it.
v1::UploadsResponse report_uploads(Cluster* cluster, const Peer& peer, const v1::UploadsRequest& request);
Result<v1::CheckClusterResponse> report_cluster_check(SealedStore* shared, bool is_read_only,
                                                      const Peer& peer);

}  // namespace kcache::core
