#include "daemon/service/administration.hpp"

#include <unistd.h>

#include <algorithm>
#include <unordered_set>

#include "common/text.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t second_ns = 1'000'000'000;
constexpr size_t shortest_key_prefix = 4;

bool is_visible(const EntryInfo& info, const Peer& peer) {
  return peer.administrator || std::count(info.owners.begin(), info.owners.end(), peer.uid) > 0;
}

// The lowest key that starts with these hexadecimal digits.
std::string lowest_key(const std::string& prefix) {
  std::string bytes;
  for (size_t at = 0; at < prefix.size(); at += 2) {
    bytes += static_cast<char>(std::stoi((prefix.substr(at, 2) + "0").substr(0, 2), nullptr, 16));
  }
  return bytes;
}

}  // namespace

Result<v1::StatusResponse> Administration::status() const {
  v1::StatusResponse status;
  status.set_version(KCACHE_VERSION);
  status.set_pid(static_cast<uint32_t>(getpid()));
  status.set_uptime_seconds(
      std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - started_).count());
  status.set_store(settings_.store);
  status.set_max_size_bytes(settings_.max_size);
  for (const auto& toolkit : cache_.toolkits()) {
    v1::StatusResponse::Toolkit& described = *status.add_toolkits();
    described.set_digest(std::string(toolkit->key().view()));
    described.set_version(toolkit->compiler().version());
    described.set_directory(toolkit->directory());
  }
  const Cache::Load load = cache_.load();
  status.set_workers(settings_.workers);
  status.set_running(static_cast<uint32_t>(load.workers.running));
  status.set_queued(static_cast<uint32_t>(load.workers.queued));
  status.set_waiting(static_cast<uint32_t>(load.waiting));
  return status;
}

Result<v1::StatsResponse> Administration::stats() const {
  const Counters counters = cache_.counters();
  v1::StatsResponse stats;
  for (const CounterInfo& info : counter_table) {
    v1::StatsResponse::Counter& counter = *stats.add_counters();
    counter.set_name(std::string(info.name));
    counter.set_description(std::string(info.description));
    counter.set_value(counters.*info.value);
  }
  return stats;
}

Result<v1::ListResponse> Administration::list(const Peer& peer, const v1::ListRequest& request) const {
  const std::string& after = request.after_key();
  if (!after.empty() && after.size() != Digest::size)
    return Error{ErrorCode::invalid_argument, "after_key is not a key"};
  v1::ListResponse page;
  size_t page_bytes = 0;
  const auto scanned = store_.scan(after, [&](const Digest& key, const EntryInfo& info) {
    if (key.view() == after || !is_visible(info, peer)) return true;
    page.set_more(page_bytes > 256 * kibibyte);
    if (page.more()) return false;
    v1::EntryInfo& entry = *page.add_entries();
    entry.set_key(std::string(key.view()));
    entry.set_name(info.name.substr(0, 8 * kibibyte));
    entry.set_arch(printable(info.arch.substr(0, 64)));
    entry.set_driver(info.driver);
    entry.set_size_bytes(info.size);
    entry.set_failed(info.failed);
    entry.set_created_unix_seconds(info.created_ns / second_ns);
    entry.set_used_unix_seconds(info.used_ns / second_ns);
    entry.set_compile_milliseconds(info.compile_ms);
    page_bytes += entry.ByteSizeLong();
    return true;
  });
  if (!scanned) return scanned.error();
  return page;
}

Result<v1::PurgeResponse> Administration::purge(const Peer& peer, const v1::PurgeRequest& request) const {
  const uint64_t unused_ms = request.unused_for_milliseconds();
  if (request.keys().empty() && !request.all() && request.arch().empty() && unused_ms == 0) {
    return Error{ErrorCode::invalid_argument, "say what to purge: keys, --all, --arch or --older-than"};
  }
  const auto arch = canonical_arch(request.arch());
  if (!request.arch().empty() && !arch) {
    return Error{ErrorCode::invalid_argument,
                 in_quotes(request.arch()) + " is not an architecture. Write it like sm_90"};
  }

  const uint64_t now_ns = Store::system_time();
  std::unordered_set<Digest, DigestHash> chosen;
  Totals totals;
  const auto consider = [&](const Digest& key, const EntryInfo& info) {
    const bool is_old = (now_ns - std::min(info.used_ns, now_ns)) / 1'000'000 >= unused_ms;
    if (is_visible(info, peer) && is_old && (!arch || info.arch == *arch) && chosen.insert(key).second) {
      totals.entries += 1;
      totals.bytes += info.size;
    }
    return true;
  };
  Result<> scanned = request.keys().empty() ? store_.scan("", consider) : Result<>();
  for (const std::string& prefix : request.keys()) {
    if (scanned) scanned = visit_key(peer, lower_case(prefix), consider);
  }
  if (!scanned) return scanned.error();

  if (!request.dry_run() && !chosen.empty()) {
    const auto removed = store_.remove({chosen.begin(), chosen.end()});
    if (!removed) return removed.error();
    totals = *removed;
    if (const auto reclaimed = store_.reclaim(); !reclaimed) return reclaimed.error();
  }
  v1::PurgeResponse response;
  response.set_entries(totals.entries);
  response.set_size_bytes(totals.bytes);
  return response;
}

Result<> Administration::visit_key(const Peer& peer, const std::string& prefix,
                                   const Store::Visitor& visit) const {
  if (prefix.size() < shortest_key_prefix || prefix.size() > 2 * Digest::size ||
      prefix.find_first_not_of("0123456789abcdef") != std::string::npos) {
    return Error{ErrorCode::invalid_argument,
                 in_quotes(prefix) + " is not a key: that takes 4 to 64 hexadecimal digits"};
  }
  int matches = 0;
  auto scanned = store_.scan(lowest_key(prefix), [&](const Digest& key, const EntryInfo& info) {
    if (!key.hex().starts_with(prefix)) return false;
    return !is_visible(info, peer) || (++matches == 1 && visit(key, info));
  });
  if (!scanned || matches == 1) return scanned;
  if (matches == 0) return Error{ErrorCode::not_found, "no entry of yours has the key " + prefix};
  return Error{ErrorCode::invalid_argument, "several keys start with " + prefix + ". Give more digits"};
}

}  // namespace kcache::core
