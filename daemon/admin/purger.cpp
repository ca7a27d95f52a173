
#include "daemon/admin/purger.hpp"

#include <algorithm>
#include <unordered_set>

#include "common/base/text.hpp"
#include "daemon/admin/entry_filter.hpp"

namespace kcache::core {
namespace {

// Returns whether the request selects by anything other than `all`.
bool has_filter(const v1::PurgeRequest& request) {
  return !request.keys().empty() || !request.arch().empty() || request.unused_for_milliseconds() != 0 ||
         request.stale() || !request.tool().empty() || !request.name().empty() || !request.users().empty() ||
         !request.toolkit_version().empty() || !request.toolkits().empty();
}

}  // namespace

Result<v1::PurgeResponse> Purger::purge(const Peer& caller, const v1::PurgeRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  if (!request.all() && !has_filter(request)) {
    return Error::invalid(
        "say what to purge: keys, --all, --arch, --tool, --name, --user, --toolkit, --older-than or --stale");
  }
  // The entries of a toolkit that no request has asked for yet are not stale.
  if (request.stale() && toolkits_.has_waiting()) {
    if (const auto opened = toolkits_.open_waiting(nullptr); !opened) return opened.error();
  }
  const auto filter = EntryFilter::make(request, peer, matches_driver_, store_, toolkits_);
  if (!filter) return filter.error();
  if (std::ranges::count(request.users(), peer.uid) != request.users_size()) {
    if (const auto allowed = need_administrator(peer, "purge another user's entries"); !allowed)
      return allowed.error();
  }
  if (request.cluster()) {
    if (const auto allowed = need_administrator(peer, "purge the cluster"); !allowed) return allowed.error();
    if (shared_ == nullptr) return Error{ErrorCode::not_found, "the daemon has no cluster"};
    if (cluster_is_read_only_)
      return Error{ErrorCode::permission_denied, "this node only reads from the cluster. Purge on another"};
  }

  std::unordered_set<Digest, DigestHash> chosen;
  Totals totals;
  const auto consider = [&](const Digest& key, const EntryInfo& info) {
    if (filter->passes(key, info) && chosen.insert(key).second) {
      totals.entries += 1;
      totals.bytes += info.size;
    }
    return true;
  };
  if (request.keys().empty()) {
    if (const auto scanned = store_.scan("", consider); !scanned) return scanned.error();
  }
  for (const std::string& prefix : request.keys()) {
    const auto entry = find_stored_entry(store_, bundles_, peer, prefix);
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
  if (shared_ != nullptr) purge_cluster(keys, request, response);
  if (!request.dry_run() && !keys.empty()) {
    const auto removed = store_.remove(keys);
    if (!removed) return removed.error();
    totals = *removed;
    if (store_.is_reclaim_cheap() || store_.has_refused_entry()) {
      if (const auto reclaimed = store_.reclaim(); !reclaimed) return reclaimed.error();
    }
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
  constexpr size_t keys_at_once = 1000;
  for (size_t first = 0; first < keys.size(); first += keys_at_once) {
    const std::vector<Digest> some(keys.data() + first,
                                   keys.data() + std::min(first + keys_at_once, keys.size()));
    const auto were_there = removes ? shared_->remove(some) : shared_->count(some);
    if (!were_there) {
      response.set_cluster_trouble(were_there.error().message);
      break;
    }
    count += *were_there;
  }
  if (request.cluster()) {
    response.set_removed_from_cluster(count);
  } else {
    response.set_left_in_cluster(count);
  }
}

}  // namespace kcache::core
