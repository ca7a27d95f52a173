
#include "daemon/admin/purger.hpp"

#include <algorithm>
#include <unordered_set>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// Returns whether the request selects by anything other than `all`.
bool has_filter(const v1::PurgeRequest& request) {
  return !request.keys().empty() || !request.arch().empty() || request.unused_for_milliseconds() != 0 ||
         request.stale() || !request.tool().empty() || !request.name().empty();
}

}  // namespace

// An entry is stale if its toolkit is gone, if it was keyed under the other value of match-driver, or if it
// was made for a driver older than `driver`.
bool Purger::is_stale(const EntryInfo& info, int driver) const {
  // Only its tool knows whether a supplied entry can still hit.
  if (info.is_supplied()) return false;
  const auto list = toolkits_.list();
  const bool has_toolkit = std::any_of(list->begin(), list->end(),
                                       [&](const auto& toolkit) { return toolkit->key() == info.toolkit; });
  const int entry_driver = version_number(info.driver);
  const bool is_keyed_by_driver = info.driver != "any";
  const bool has_older_driver = entry_driver != 0 && entry_driver < driver;
  return !has_toolkit || is_keyed_by_driver != matches_driver_ || has_older_driver;
}

Result<v1::PurgeResponse> Purger::purge(const Peer& caller, const v1::PurgeRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const uint64_t unused_ms = request.unused_for_milliseconds();
  if (!request.all() && !has_filter(request)) {
    return Error{ErrorCode::invalid_argument,
                 "say what to purge: keys, --all, --arch, --tool, --name, --older-than or --stale"};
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
  const auto toolkits = toolkits_.list();
  const std::string tool = lower_case(request.tool());
  const auto consider = [&](const Digest& key, const EntryInfo& info) {
    constexpr uint64_t millisecond_ns = 1'000'000;
    const uint64_t unused_ns = now_ns - std::min(info.used_ns, now_ns);
    const bool is_old = unused_ns / millisecond_ns >= unused_ms;
    const bool has_arch = !*arch || info.arch == **arch;
    if (!is_visible(info, peer) || !is_old || !has_arch) return true;
    if (request.stale() && !is_stale(info, driver)) return true;
    if (!tool.empty() && lower_case(tool_of(info, *toolkits)) != tool) return true;
    if (!request.name().empty() && !contains(as_seen_by(peer, info).name, request.name())) return true;
    const bool is_new = chosen.insert(key).second;
    if (is_new) {
      totals.entries += 1;
      totals.bytes += info.size;
    }
    return true;
  };
  if (request.keys().empty()) {
    if (const auto scanned = store_.scan("", consider); !scanned) return scanned.error();
  }
  for (const std::string& prefix : request.keys()) {
    const auto entry = find_entry(store_, peer, prefix);
    const auto whole_key = Digest::from_bytes(from_hex(prefix).value_or(""));
    if (entry) {
      consider(entry->key, entry->info);
    } else if (request.cluster() && whole_key) {
      // The cluster may have an entry that this node does not.
      chosen.insert(*whole_key);
    } else {
      return entry.error();
    }
  }

  const std::vector<Digest> keys(chosen.begin(), chosen.end());
  v1::PurgeResponse response;
  response.set_knows_tool_and_name(true);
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

void Purger::purge_cluster(const std::vector<Digest>& keys, const v1::PurgeRequest& request,
                           v1::PurgeResponse& response) const {
  if (const auto up = shared_->probe(/*with_write=*/false); !up)
    return response.set_cluster_trouble(up.error().message);
  const bool removes = request.cluster() && !request.dry_run();
  if (request.cluster() && !has_filter(request)) {
    const auto removed = shared_->remove_all(request.dry_run());
    if (!removed) return response.set_cluster_trouble(removed.error().message);
    return response.set_removed_from_cluster(*removed);
  }
  uint64_t count = 0;
  for (const Digest& key : keys) {
    const auto was_there = removes ? shared_->remove(key) : shared_->has(key);
    if (!was_there) {
      response.set_cluster_trouble(was_there.error().message);
      break;
    }
    if (*was_there) ++count;
  }
  if (request.cluster()) {
    response.set_removed_from_cluster(count);
  } else {
    response.set_left_in_cluster(count);
  }
}

}  // namespace kcache::core
