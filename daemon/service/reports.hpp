#pragma once

#include <kcache/v1/admin.pb.h>

#include "daemon/cache/cache.hpp"

namespace kcache::core {

// The calls of admin.proto that read the cache. For the event loop only.
v1::StatusResponse report_status(const Settings& settings, const Cache& cache, const Toolkits& toolkits,
                                 const Peer& peer, std::chrono::seconds uptime);
v1::StatsResponse report_stats(const Cache& cache, const Peer& peer);

}  // namespace kcache::core
