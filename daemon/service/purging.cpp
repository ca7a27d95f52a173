// The part of Administration that removes entries.

#include <algorithm>
#include <unordered_set>

#include "daemon/service/administration.hpp"

namespace kcache::core {

bool Administration::is_stale(const EntryInfo& info, int driver) const {
  const auto list = toolkits_.list();
  const bool has_toolkit = std::any_of(list->begin(), list->end(),
                                       [&](const auto& toolkit) { return toolkit->key() == info.toolkit; });
  const int own = version_number(info.driver);
  return !has_toolkit || matches_driver_ == (info.driver == "any") || (own != 0 && own < driver);
}

Result<v1::PurgeResponse> Administration::purge(const Peer& peer, const v1::PurgeRequest& request) const {
  const uint64_t unused_ms = request.unused_for_milliseconds();
  if (request.keys().empty() && !request.all() && request.arch().empty() && unused_ms == 0 &&
      !request.stale()) {
    return Error{ErrorCode::invalid_argument,
                 "say what to purge: keys, --all, --arch, --older-than or --stale"};
  }
  const auto arch = arch_filter(request.arch());
  if (!arch) return arch.error();
  if (request.cluster()) {
    if (const auto allowed = need_administrator(peer, "purge the cluster"); !allowed) return allowed.error();
    if (shared_ == nullptr) return Error{ErrorCode::not_found, "the daemon has no cluster"};
    if (cluster_is_read_only_)
      return Error{ErrorCode::permission_denied, "this node only reads from the cluster. Purge on another"};
  }

  const uint64_t now_ns = Store::system_time();
  const int driver = version_number(request.driver());
  std::unordered_set<Digest, DigestHash> chosen;
  Totals totals;
  const auto consider = [&](const Digest& key, const EntryInfo& info) {
    const bool is_old = (now_ns - std::min(info.used_ns, now_ns)) / 1'000'000 >= unused_ms;
    if (is_visible(info, peer) && is_old && (!*arch || info.arch == **arch) &&
        (!request.stale() || is_stale(info, driver)) && chosen.insert(key).second) {
      totals.entries += 1;
      totals.bytes += info.size;
    }
    return true;
  };
  if (const auto scanned = request.keys().empty() ? store_.scan("", consider) : Result<>(); !scanned)
    return scanned.error();
  for (const std::string& prefix : request.keys()) {
    const auto entry = find(peer, prefix);
    const auto whole_key = Digest::from_bytes(from_hex(prefix).value_or(""));
    // The cluster may have what this node has not.
    if (!entry && !(request.cluster() && whole_key)) return entry.error();
    entry ? void(consider(entry->key, entry->info)) : void(chosen.insert(*whole_key));
  }

  const std::vector<Digest> keys(chosen.begin(), chosen.end());
  v1::PurgeResponse response;
  if (shared_ != nullptr) purge_cluster(keys, request, response);
  if (!request.dry_run() && !keys.empty()) {
    const auto removed = store_.remove(keys);
    if (!removed) return removed.error();
    totals = *removed;
    if (const auto reclaimed = store_.reclaim(); !reclaimed) return reclaimed.error();
  }
  response.set_entries(totals.entries);
  response.set_size_bytes(totals.bytes);
  return response;
}

void Administration::purge_cluster(const std::vector<Digest>& keys, const v1::PurgeRequest& request,
                                   v1::PurgeResponse& response) const {
  if (const auto up = shared_->probe(false); !up) return response.set_cluster_trouble(up.error().message);
  const bool removes = request.cluster() && !request.dry_run();
  if (request.cluster() && request.all() && request.arch().empty() &&
      request.unused_for_milliseconds() == 0 && !request.stale()) {
    const auto removed = shared_->remove_all(request.dry_run());
    return removed ? response.set_removed_from_cluster(*removed)
                   : response.set_cluster_trouble(removed.error().message);
  }
  uint64_t count = 0;
  for (const Digest& key : keys) {
    const auto was_there = removes ? shared_->remove(key) : shared_->has(key);
    if (!was_there) {
      response.set_cluster_trouble(was_there.error().message);
      break;
    }
    count += *was_there ? 1 : 0;
  }
  request.cluster() ? response.set_removed_from_cluster(count) : response.set_left_in_cluster(count);
}

}  // namespace kcache::core
