#include "daemon/admin/entry_filter.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "daemon/compile/provenance.hpp"

namespace kcache::core {
namespace {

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

Result<EntryFilter> EntryFilter::make(const v1::PurgeRequest& request, const Peer& peer, bool matches_driver,
                                      Store& store, const Toolkits& toolkits) {
  const auto arch = arch_filter(request.arch());
  if (!arch) return arch.error();
  if (const auto valid = check_toolkit_filter(request); !valid) return valid.error();
  EntryFilter filter;
  filter.request_ = request;
  filter.request_.clear_secret();
  filter.peer_ = peer;
  filter.arch_ = *arch;
  filter.matches_driver_ = matches_driver;
  filter.store_ = &store;
  filter.toolkits_ = toolkits.list_with_bundled();
  filter.imported_drivers_ = store.imported_drivers();
  filter.now_ns_ = Store::system_time();
  return filter;
}

// An entry is stale if its toolkit is gone, or if it was made for one driver and either match-driver is off
// or that driver is older than the request's.
bool EntryFilter::is_stale(const EntryInfo& info) const {
  // Only its tool knows whether a supplied entry can still hit.
  if (info.is_supplied()) return false;
  if (std::ranges::count(imported_drivers_, info.driver) > 0) return !find_in(toolkits_, info.toolkit);
  const int entry_driver = version_number(info.driver);
  const bool is_keyed_by_driver = info.driver != any_driver;
  const bool has_older_driver = entry_driver != 0 && entry_driver < version_number(request_.driver());
  return !find_in(toolkits_, info.toolkit) || (is_keyed_by_driver && !matches_driver_) || has_older_driver;
}

bool EntryFilter::passes(const Digest& key, const EntryInfo& info) const {
  constexpr uint64_t millisecond_ns = 1'000'000;
  const uint64_t unused_ms = (now_ns_ - std::min(info.used_ns, now_ns_)) / millisecond_ns;
  if (!is_visible(info, peer_) || unused_ms < request_.unused_for_milliseconds()) return false;
  if ((arch_ && info.arch != *arch_) || (request_.stale() && !is_stale(info))) return false;
  const std::string& tool = request_.tool();
  if (!tool.empty() && lower_case(tool_of(info, toolkits_)) != lower_case(tool)) return false;
  return has_owner(info, request_) && has_toolkit(key, info, request_, *store_) &&
         has_name(key, as_seen_by(peer_, info), request_.name(), *store_);
}

}  // namespace kcache::core
