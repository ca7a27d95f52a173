#pragma once

#include <kcache/v1/admin.pb.h>

#include "daemon/cache/caller.hpp"
#include "daemon/cluster/shared_store.hpp"
#include "daemon/compiler/toolkits.hpp"

namespace kcache::core {

// The calls of admin.proto that go through the store, which describes them. They wait for the disk, so
// they are not for the event loop. Thread-safe.
class Administration {
 public:
  // It keeps only settings that cannot change. `shared` is null without a cluster.
  Administration(const Settings& settings, Store& store, Toolkits& toolkits, SharedStore* shared)
      : matches_driver_(settings.match_driver),
        cluster_is_read_only_(settings.cluster_read_only),
        store_(store),
        toolkits_(toolkits),
        shared_(shared) {}

  Result<v1::ListResponse> list(const Peer& peer, const v1::ListRequest& request) const;
  Result<v1::ShowResponse> show(const Peer& peer, const v1::ShowRequest& request) const;
  Result<v1::ExplainResponse> explain(const Peer& peer, const v1::ExplainRequest& request) const;
  Result<v1::VerifyResponse> verify(const Peer& peer, const v1::VerifyRequest& request) const;
  Result<v1::PurgeResponse> purge(const Peer& peer, const v1::PurgeRequest& request) const;
  Result<v1::RemoveToolkitResponse> remove_toolkit(const Peer& peer,
                                                   const v1::RemoveToolkitRequest& request) const;

 private:
  // With only its key and info.
  Result<Entry> find(const Peer& peer, const std::string& key_prefix) const;
  bool is_stale(const EntryInfo& info, int driver) const;
  void purge_cluster(const std::vector<Digest>& keys, const v1::PurgeRequest& request,
                     v1::PurgeResponse& response) const;

  const bool matches_driver_;
  const bool cluster_is_read_only_;
  Store& store_;
  Toolkits& toolkits_;
  SharedStore* const shared_;
};

bool is_visible(const EntryInfo& info, const Peer& peer);

// `deed` is like "stop the daemon".
Result<> need_administrator(const Peer& peer, const std::string& deed);

// Nothing for no text.
Result<std::optional<std::string>> arch_filter(const std::string& text);

}  // namespace kcache::core
