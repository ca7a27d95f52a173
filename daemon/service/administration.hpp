#pragma once

#include <chrono>

#include "daemon/cache/cache.hpp"
#include "kcache/v1/admin.pb.h"

namespace kcache::core {

// The calls of admin.proto, which describes them.
class Administration {
 public:
  Administration(const Settings& settings, Cache& cache, Store& store)
      : settings_(settings), cache_(cache), store_(store) {}

  // For the event loop only.
  Result<v1::StatusResponse> status() const;
  Result<v1::StatsResponse> stats() const;

  // These wait for the disk, so they are for other threads.
  Result<v1::ListResponse> list(const Peer& peer, const v1::ListRequest& request) const;
  Result<v1::PurgeResponse> purge(const Peer& peer, const v1::PurgeRequest& request) const;

 private:
  Result<> visit_key(const Peer& peer, const std::string& prefix, const Store::Visitor& visit) const;

  const Settings& settings_;
  Cache& cache_;
  Store& store_;
  const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
};

}  // namespace kcache::core
