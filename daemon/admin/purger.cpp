
#include "daemon/admin/purger.hpp"

#include <algorithm>
#include <unordered_set>

#include "common/base/text.hpp"
#include "daemon/compile/provenance.hpp"

namespace kcache::core {
namespace {

// Returns whether the request selects by anything other than `all`.
bool has_filter(const v1::PurgeRequest& request) {
  return !request.keys().empty() || !request.arch().empty() || request.unused_for_milliseconds() != 0 ||
         request.stale() || !request.tool().empty() || !request.name().empty() || !request.users().empty() ||
         !request.toolkit_version().empty() || !request.toolkits().empty();
}

Result<> check_toolkit_filter(const v1::PurgeRequest& request) {
  const auto not_a_toolkit = [](const std::string& text) {
    return Error::invalid(in_quotes(text) +
                          " is not a toolkit. Give a version such as 13.0, the first "
                          "4 or more digits of a digest, or a folder");
  };
  const std::string& version = request.toolkit_version();
  if (!version.empty() && version_number(version) == 0) return not_a_toolkit(version);
  for (const std::string& digits : request.toolkits()) {
    const bool is_hex = digits.find_first_not_of("0123456789abcdefABCDEF") == std::string::npos;
    if (!is_hex || digits.size() < shortest_key_prefix) return not_a_toolkit(digits);
  }
  return {};
}

bool has_toolkit(const Digest& key, const EntryInfo& info, const v1::PurgeRequest& request, Store& store) {
  const std::string& version = request.toolkit_version();
  if (version.empty() && request.toolkits().empty()) return true;
  if (info.is_supplied()) return false;
  if (!version.empty() && store.load_label(key).toolkit_version != version) return false;
  const auto is_named_by = [&](const std::string& digits) {
    return info.toolkit.hex().starts_with(lower_case(digits));
  };
  return request.toolkits().empty() || std::ranges::any_of(request.toolkits(), is_named_by);
}

// A made-up name is random, and "list" does not show it if the entry has kernels.
bool has_name(const Digest& key, const EntryInfo& info, const std::string& text, Store& store) {
  const auto has_text = [&](const std::string& name) { return contains(name, text); };
  if (text.empty()) return true;
  const std::vector<std::string> kernels = store.load_label(key).kernels;
  if (std::ranges::any_of(kernels, has_text)) return true;
  return has_text(info.name) && (kernels.empty() || !has_made_up_name(info));
}

bool has_owner(const EntryInfo& info, const v1::PurgeRequest& request) {
  return request.users().empty() ||
         std::ranges::find_first_of(info.owners, request.users()) != info.owners.end();
}

}  // namespace

// An entry is stale if its toolkit is gone, or if it was made for one driver and either match-driver is off
// or that driver is older than `driver`.
bool Purger::is_stale(const EntryInfo& info, int driver, const Toolkits::List& toolkits) const {
  // Only its tool knows whether a supplied entry can still hit.
  if (info.is_supplied()) return false;
  const int entry_driver = version_number(info.driver);
  const bool is_keyed_by_driver = info.driver != any_driver;
  const bool has_older_driver = entry_driver != 0 && entry_driver < driver;
  return !find_in(toolkits, info.toolkit) || (is_keyed_by_driver && !matches_driver_) || has_older_driver;
}

Result<v1::PurgeResponse> Purger::purge(const Peer& caller, const v1::PurgeRequest& request) const {
  const Peer peer = with_secret(caller, request.secret());
  const uint64_t unused_ms = request.unused_for_milliseconds();
  if (!request.all() && !has_filter(request)) {
    return Error::invalid(
        "say what to purge: keys, --all, --arch, --tool, --name, --user, --toolkit, --older-than or --stale");
  }
  const auto arch = arch_filter(request.arch());
  if (!arch) return arch.error();
  if (const auto valid = check_toolkit_filter(request); !valid) return valid.error();
  // The entries of a toolkit that no request has asked for yet are not stale.
  if (request.stale() && toolkits_.has_waiting()) {
    if (const auto opened = toolkits_.open_waiting(nullptr); !opened) return opened.error();
  }
  const Toolkits::List toolkits = toolkits_.list_with_bundled();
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

  const uint64_t now_ns = Store::system_time();
  const int driver = version_number(request.driver());
  std::unordered_set<Digest, DigestHash> chosen;
  Totals totals;
  const std::string tool = lower_case(request.tool());
  const auto consider = [&](const Digest& key, const EntryInfo& info) {
    constexpr uint64_t millisecond_ns = 1'000'000;
    const uint64_t unused_ns = now_ns - std::min(info.used_ns, now_ns);
    const bool is_old = unused_ns / millisecond_ns >= unused_ms;
    const bool has_arch = !*arch || info.arch == **arch;
    if (!is_visible(info, peer) || !is_old || !has_arch) return true;
    if (request.stale() && !is_stale(info, driver, toolkits)) return true;
    if (!tool.empty() && lower_case(tool_of(info, toolkits)) != tool) return true;
    if (!has_owner(info, request) || !has_toolkit(key, info, request, store_)) return true;
    if (!has_name(key, as_seen_by(peer, info), request.name(), store_)) return true;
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
    const auto entry = find_entry(store_, bundles_, peer, prefix);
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
