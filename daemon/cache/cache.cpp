#include "daemon/cache/cache.hpp"

namespace kcache::core {
namespace {

uint64_t unix_seconds() {
  return static_cast<uint64_t>(std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()));
}

Cluster::LocalEntries entries_of(Store& store, const ServedBundles* bundles) {
  const auto has = [&store, bundles](const Digest& key) {
    return store.has_entry(key) || (bundles != nullptr && bundles->has_entry(key));
  };
  const auto outline = [&store](const Digest& key) -> std::optional<Families::Outline> {
    const auto info = store.load_info(key);
    if (!info) return std::nullopt;
    return Families::Outline{*info, store.load_label(key).kernels,
                             store.load_probes(*info).value_or(PathList()), store.load_provenance(key)};
  };
  return {has, std::bind_front(&Store::load_entry, &store), outline};
}

}  // namespace

Cache::Cache(const Settings& settings, Store& store, Toolkits& toolkits, SealedStore* shared, Executor& loop,
             const ServedBundles* bundles)
    : store_(store),
      settings_(settings),
      toolkits_(toolkits),
      served_(bundles),
      loop_(loop),
      statistics_(store.load_counters(), store.figures().by_account, unix_seconds()),
      memo_(settings.trust_stat),
      entries_(store, loop),
      bundles_(bundles != nullptr && bundles->entries() > 0
                   ? std::make_unique<BundleTier>(*bundles, store, entries_)
                   : nullptr),
      pool_(settings),
      cluster_(shared != nullptr ? std::make_unique<Cluster>(settings, clock_, *shared, loop, pool_,
                                                             entries_of(store, bundles))
                                 : nullptr),
      uploads_(settings, clock_, toolkits, loop),
      snapshots_(settings, clock_, snapshot_thread_, counters_),
      entry_writer_(entries_, cluster_.get(), counters_),
      compilations_({settings, clock_, loop, pool_, entry_writer_, snapshots_, counters_, timings_}),
      build_groups_(loop) {
  if (bundles_) lookup_services_.tiers.push_back(bundles_.get());
  if (cluster_) lookup_services_.tiers.push_back(cluster_.get());
  snapshots_.on_kept = [this](const Snapshot& snapshot) { compilations_.on_snapshot(snapshot); };
  saved_counters_ = counters();
  // Other toolkits have their canary at their first miss.
  const auto known = toolkits.list();
  for (const auto& toolkit : *known) {
    if (toolkit->info().origin == Origin::configured) snapshots_.check(toolkit);
  }
}

Cache::~Cache() {
  static_cast<void>(store_.save_counters(statistics_.encoder(counted_elsewhere())()));
}

void Cache::settings_changed() {
  pool_.set_settings(settings_);
  store_.set_max_size(settings_.max_size);
}

std::shared_ptr<Lookup> Cache::make_lookup(Caller& caller, const Peer& peer, uint64_t id) {
  const Lookup::Parts parts{toolkits_, uploads_, compilations_, snapshots_};
  return std::make_shared<Lookup>(lookup_services_, parts, caller, peer, id);
}

std::shared_ptr<BuildLookup> Cache::make_build_lookup(Caller& caller, const Peer& peer, uint64_t id) {
  BuildLookup::Parts parts{build_groups_, loop_, supply_thread_};
  if (bundles_) parts.open_scopes = served_->scopes_open_to(peer.uid, settings_.supplied);
  return std::make_shared<BuildLookup>(lookup_services_, parts, caller, peer, id);
}

void Cache::count(uid_t user, const Result<Answer>& answer, Duration took) {
  statistics_.count(user, answer);
  if (answer && answer->is_counted() && answer->served == Served::hit) timings_.hit_latency.add(took);
}

void Cache::zero_counters() {
  statistics_.zero(counted_elsewhere(), unix_seconds());
  save_counters();
}

void Cache::save_counters() {
  saved_counters_ = counters();
  entries_.save_counters(statistics_.encoder(counted_elsewhere()));
}

void Cache::tick() {
  entry_writer_.tick();
  compilations_.tick();
  build_groups_.tick();
  uploads_.tick();
  if (cluster_) cluster_->tick();
  const TimePoint now = clock_.now();
  if (now < next_upkeep_) return;
  // An idle loop ticks once a second. The period is a little shorter, so that no such tick skips the upkeep.
  constexpr std::chrono::milliseconds upkeep_period(900);
  next_upkeep_ = now + upkeep_period;
  entries_.maintain();
  snapshots_.maintain();
  if (counters() != saved_counters_) save_counters();
}

Counters Cache::counted_elsewhere() const {
  const Store::Figures figures = store_.figures();
  Counters counters;
  counters.evicted = figures.evicted;
  counters.damaged = figures.damaged;
  counters.entries = figures.totals.entries;
  counters.size_bytes = figures.totals.bytes;
  const ClusterHealth::Figures shared = cluster_ ? cluster_->figures() : ClusterHealth::Figures();
  counters.cluster_published = shared.published;
  counters.cluster_unsent = shared.unsent;
  counters.cluster_read_ahead = cluster_ ? cluster_->read_ahead_hits() : 0;
  counters.cluster_errors = shared.errors;
  counters.cluster_skipped = shared.skipped;
  counters.cluster_rejected = shared.rejected;
  counters.cluster_read_bytes = shared.bytes_read;
  counters.cluster_written_bytes = shared.bytes_written;
  return counters;
}

std::map<uid_t, Counters> Cache::counters_by_user(Since since) const {
  std::map<uid_t, Counters> by_user = statistics_.by_user(since);
  const Store::Figures figures = store_.figures();
  for (const auto& [account, totals] : figures.by_account) {
    by_user[account.user].entries += totals.entries;
    by_user[account.user].size_bytes += totals.bytes;
  }
  return by_user;
}

std::map<Account, Counters> Cache::counters_of_supplied() const {
  std::map<Account, Counters> by_account = statistics_.by_supplied_account();
  const Store::Figures figures = store_.figures();
  for (const auto& [account, totals] : figures.by_account) {
    if (!account.is_supplied()) continue;
    by_account[account].entries = totals.entries;
    by_account[account].size_bytes = totals.bytes;
  }
  return by_account;
}

void Cache::stop() {
  pool_.stop();
  snapshot_thread_.stop();
  supply_thread_.stop();
  uploads_.stop();
  entries_.stop();
  if (cluster_) cluster_->stop();
}

}  // namespace kcache::core
