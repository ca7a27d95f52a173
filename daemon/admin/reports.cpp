#include "daemon/admin/reports.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/sandbox_support.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/admin/administration.hpp"
#include "daemon/cluster/cluster_check.hpp"

namespace kcache::core {
namespace {

// Stats lists no more users than this, and no more tools, which bounds the size of its response.
constexpr int max_reported_users = 2000;

void write_counter(const CounterInfo& info, const Counters& counters, v1::StatsResponse::Counter& into) {
  into.set_name(std::string(info.name));
  into.set_description(std::string(info.description));
  into.set_value(counters.*info.value);
}

void report_supplied(const Cache& cache, const Peer& peer, v1::StatsResponse& stats) {
  constexpr uint64_t Counters::*reported[] = {&Counters::hits,    &Counters::misses,
                                              &Counters::joined,  &Counters::saved_milliseconds,
                                              &Counters::entries, &Counters::size_bytes};
  std::map<std::string, Counters> by_tool;
  for (const auto& [account, counters] : cache.counters_of_supplied()) {
    if (!peer.administrator && (account.user != peer.uid || !is_in_scope(account.scope(), peer))) continue;
    for (const auto counter : reported) by_tool[account.tool()].*counter += counters.*counter;
  }
  for (const auto& [name, counters] : by_tool) {
    if (stats.supplied_size() == max_reported_users) break;
    v1::StatsResponse::Tool& tool = *stats.add_supplied();
    tool.set_name(name);
    for (const CounterInfo& info : counter_table) {
      if (std::ranges::count(reported, info.value) > 0) write_counter(info, counters, *tool.add_counters());
    }
  }
}

}  // namespace

v1::StatusResponse report_status(const Settings& settings, const Cache& cache, const Toolkits& toolkits,
                                 const ServedBundles& bundles, const Peer& peer,
                                 std::chrono::seconds uptime) {
  v1::StatusResponse status;
  status.set_version(KCACHE_VERSION);
  status.set_pid(static_cast<uint32_t>(getpid()));
  status.set_uptime_seconds(static_cast<uint64_t>(uptime.count()));
  status.set_caller_is_administrator(peer.administrator);

  status.set_store(settings.store);
  status.set_max_size_bytes(settings.max_size);
  status.set_store_trouble(cache.store_trouble());
  status.set_store_network_file_system(network_file_system(settings.store));
  if (struct statvfs disk{}; statvfs(settings.store.c_str(), &disk) == 0)
    status.set_store_free_bytes(disk.f_bavail * disk.f_frsize);

  const auto list = toolkits.list();
  for (const auto& toolkit : *list) {
    // These names follow the order of the enum Origin.
    constexpr const char* origins[] = {"configured", "added", "adopted"};
    const ToolkitInfo& info = toolkit->info();
    v1::StatusResponse::Toolkit& described = *status.add_toolkits();
    described.set_digest(std::string(toolkit->key().view()));
    described.set_version(toolkit->compiler().version());
    described.set_tool(toolkit->tool().name());
    const size_t origin = std::min(static_cast<size_t>(info.origin), std::size(origins) - 1);
    described.set_origin(origins[origin]);
    described.set_size_bytes(info.size);
    for (const std::string& call : toolkit->denied_calls()) described.add_denied_calls(call);
    described.set_has_snapshots(settings.keeps_snapshots && toolkit->canary() == CanaryState::passed);
    described.set_snapshot_trouble(toolkit->canary_failure());
    if (info.origin != Origin::adopted || info.owner == peer.uid || peer.administrator)
      described.set_directory(info.directory);
  }
  status.set_can_confine_toolkits(can_confine_reading());
  status.set_anyone_may_adopt(settings.adopt == Adopt::anyone);

  const Cache::Load load = cache.load();
  status.set_workers(settings.workers);
  status.set_running(static_cast<uint32_t>(load.workers.running));
  status.set_queued(static_cast<uint32_t>(load.workers.queued));
  status.set_waiting(static_cast<uint32_t>(load.waiting));

  status.set_cluster(settings.cluster);
  status.set_cluster_trouble(cache.cluster_trouble());
  status.set_cluster_refusal(cache.cluster_refusal());
  status.set_cluster_read_only(settings.cluster_read_only);

  std::vector<Digest> scopes = bundles.scopes_open_to(peer.uid, settings.supplied);
  if (peer.secret_scope) scopes.push_back(*peer.secret_scope);
  for (const ServedBundles::Report& bundle : bundles.reports()) {
    v1::StatusResponse::Bundle& described = *status.add_bundles();
    described.set_path(bundle.path);
    described.set_entries(bundle.entries);
    described.set_trouble(bundle.trouble);
    described.set_checksum(bundle.checksum);
    for (const BundleToolkit& toolkit : bundle.toolkits) {
      const Tool* tool = find_tool(all_tools(), &ToolInfo::number, toolkit.tool_number);
      v1::StatusResponse::Toolkit& added = *described.add_toolkits();
      added.set_digest(std::string(toolkit.key.view()));
      added.set_version(toolkit.compiler.version());
      if (tool != nullptr) added.set_tool(tool->name());
    }
    *described.mutable_targets() = report_targets(bundle.targets, settings, scopes);
  }
  return status;
}

v1::Targets report_targets(const BundleTargets& targets, const Settings& settings,
                           const std::vector<Digest>& scopes) {
  v1::Targets reported;
  for (const auto& [name, count] : targets.drivers) (*reported.mutable_drivers())[printable(name)] += count;
  for (const auto& [name, count] : targets.archs) (*reported.mutable_archs())[printable(name)] += count;
  for (const auto& [scope, count] : targets.scopes) {
    reported.set_supplied(reported.supplied() + count);
    if (std::ranges::count(scopes, scope, &Digest::view) == 0)
      reported.set_supplied_in_other_scopes(reported.supplied_in_other_scopes() + count);
  }
  reported.set_ignores_driver(!settings.match_driver);
  reported.set_refuses_supplied(settings.supplied == Supplied::off);
  return reported;
}

v1::StatsResponse report_stats(const Cache& cache, const Peer& peer) {
  v1::StatsResponse stats;
  stats.set_since_unix_seconds(cache.counted_since_unix_seconds());
  const Counters all = cache.counters();
  for (const CounterInfo& info : counter_table) write_counter(info, all, *stats.add_counters());
  for (const auto& [uid, counters] : cache.counters_by_user()) {
    const bool may_see = uid == peer.uid || peer.administrator;
    if (!may_see || stats.users_size() == max_reported_users) continue;
    v1::StatsResponse::User& user = *stats.add_users();
    user.set_uid(uid);
    for (const CounterInfo& info : counter_table) {
      if (std::count(std::begin(user_counters), std::end(user_counters), info.value) > 0)
        write_counter(info, counters, *user.add_counters());
    }
  }
  report_supplied(cache, peer, stats);
  return stats;
}

v1::UploadsResponse report_uploads(Cluster* cluster, const Peer& peer, const v1::UploadsRequest& request) {
  v1::UploadsResponse response;
  if (cluster == nullptr) return response;
  response.set_through_ticket(request.through_ticket() != 0 ? request.through_ticket()
                                                            : cluster->end_job(peer.uid));
  const Publisher::Pending pending = cluster->pending(response.through_ticket());
  response.set_writes(pending.writes);
  response.set_entries(pending.entries);
  const ClusterHealth::Figures figures = cluster->figures();
  response.set_trouble(figures.trouble);
  response.set_last_failure(figures.last_failure);
  return response;
}

Result<v1::CheckClusterResponse> report_cluster_check(SealedStore* shared, bool is_read_only,
                                                      const Peer& peer) {
  if (const auto allowed = need_administrator(peer, "check the cluster"); !allowed) return allowed.error();
  v1::CheckClusterResponse response;
  if (shared == nullptr) return response;
  for (const ClusterCheck& check : check_cluster(*shared, is_read_only)) {
    v1::CheckClusterResponse::Check& described = *response.add_checks();
    described.set_action(check.action);
    described.set_trouble(check.trouble);
    described.set_is_unsupported(check.is_unsupported);
  }
  return response;
}

}  // namespace kcache::core
