#include "daemon/compile/snapshots.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// A snapshot is given up once its failures outnumber its uses by this many.
constexpr uint64_t max_excess_failures = 3;
// A snapshot keeps the processes alive from which it descends.
constexpr int max_depth = 4;
// Each is a process, and a service may have only so many.
constexpr size_t max_snapshots = 64;
// A snapshot that was never used is kept for this share of snapshot-timeout.
constexpr int unused_share = 5;
constexpr std::chrono::seconds spare_lifetime(10);

uint64_t bytes_of_snapshot(const Snapshot& snapshot) {
  return snapshot.process->bytes() + snapshot.prefix.size() + snapshot.probes.packed().size();
}

}  // namespace

void Snapshots::check(const std::shared_ptr<Toolkit>& toolkit) {
  if (!settings_.keeps_snapshots || toolkit->canary() != CanaryState::untried ||
      toolkit->tool().snapshot_rules() == nullptr)
    return;
  toolkit->set_canary(CanaryState::running);
  background_.post([toolkit, settings = settings_] {
    const auto passed = run_canary(toolkit, settings);
    if (passed) return toolkit->set_canary(CanaryState::passed);
    // A worker that was killed says nothing about the toolkit, so the next miss tries again.
    if (passed.error().code == ErrorCode::busy) return toolkit->set_canary(CanaryState::untried);
    toolkit->set_canary(CanaryState::failed, passed.error().message);
    spdlog::warn("{} {} is served without snapshots: {}", toolkit->tool().name(),
                 toolkit->compiler().version(), printable(passed.error().message));
  });
}

std::optional<Digest> Snapshots::family_of(const ResolvedRequest& resolved) {
  check(resolved.toolkit);
  if (!settings_.keeps_snapshots || resolved.toolkit->canary() != CanaryState::passed ||
      resolved.request->is_check)
    return std::nullopt;
  const auto family = resolved.tool().snapshot_rules()->family(*resolved.request, resolved.plan.invocation);
  if (!family) return std::nullopt;
  // A snapshot passes its own limits on to its workers.
  return Hasher()
      .field("toolkit", resolved.toolkit->key())
      .field("family", *family)
      .field("memory", memory_limit(settings_))
      .field("nice", settings_.worker_nice)
      .finish();
}

std::vector<std::shared_ptr<Snapshot>> Snapshots::find(const Digest& family,
                                                       const ResolvedRequest& resolved) const {
  // Checking a candidate takes a round trip to the client.
  constexpr size_t max_candidates = 6;
  std::vector<std::shared_ptr<Snapshot>> found;
  for (const auto& snapshot : kept_) {
    if (snapshot->family == family && may_serve(*snapshot, resolved) && is_worth_keeping(*snapshot))
      found.push_back(snapshot);
  }
  std::ranges::stable_sort(found, std::greater(),
                           [](const auto& snapshot) { return snapshot->prefix.size(); });
  found.resize(std::min(found.size(), max_candidates));
  std::ranges::reverse(found);
  return found;
}

bool Snapshots::may_serve(const Snapshot& snapshot, const ResolvedRequest& resolved) {
  const std::string& name = resolved.plan.invocation.name;
  if (!resolved.tool().snapshot_rules()->text(*resolved.request).starts_with(snapshot.prefix)) return false;
  if (snapshot.owner != resolved.user && !resolved.plan.paths.are_all_inside(snapshot.probes)) return false;
  if (name == snapshot.name) return true;
  if (!snapshot.fits_name(name)) return false;
  // The prefix may have looked for a file of this name, and would have found the program itself. The probes
  // show that, unless there was no folder to look in or they are abridged.
  const bool shows_all_lookups =
      snapshot.outcomes.size() < max_exact_probes && !resolved.include_folders().empty();
  if (snapshot.may_test_for_files && !shows_all_lookups) return false;
  const std::string ending = file_name(name) + '\0';
  const std::string& probes = snapshot.probes.packed();
  return !probes.starts_with(ending) && !contains(probes, '/' + ending) && !contains(probes, '\0' + ending);
}

std::optional<size_t> Snapshots::plan_pause(const Digest& family, const ResolvedRequest& resolved,
                                            const Snapshot* from) {
  // A traced compile writes a table of its times, which must not be that of later compiles too.
  const bool wants_phases = resolved.request->trace && !resolved.request->trace_keeps_snapshots;
  if (wants_phases || (from != nullptr && from->process->depth() >= max_depth)) return std::nullopt;
  const SnapshotRules& rules = *resolved.tool().snapshot_rules();
  std::optional<size_t> start;
  if (from != nullptr) start = from->prefix.size();
  return planner_.plan(rules, {resolved.user, family, resolved.key, rules.text(*resolved.request)}, start,
                       clock_.now());
}

uint64_t Snapshots::bytes_of_all(const Snapshot* without_spare) const {
  uint64_t bytes = 0;
  for (const auto& snapshot : kept_) {
    bytes += bytes_of_snapshot(*snapshot);
    if (snapshot->process->forker().has_spare() && snapshot.get() != without_spare)
      bytes += snapshot->process->bytes();
  }
  return bytes;
}

uint64_t Snapshots::room_for_spare(const Snapshot* from) const {
  return settings_.max_snapshot_bytes - std::min(bytes_of_all(from), settings_.max_snapshot_bytes);
}

void Snapshots::keep(std::shared_ptr<Snapshot> snapshot) {
  // Compiles that run side by side can pause at the same place.
  const auto is_equal = [&](const auto& other) {
    return other->family == snapshot->family && other->prefix == snapshot->prefix &&
           (other->may_test_for_files ? other->name == snapshot->name : other->fits_name(snapshot->name)) &&
           other->outcomes == snapshot->outcomes && other->owner == snapshot->owner &&
           is_worth_keeping(*other);
  };
  if (!snapshot->has_probes || std::ranges::any_of(kept_, is_equal))
    return retired_.push_back(std::move(snapshot->process));
  snapshot->used_at = clock_.now();
  kept_.push_front(snapshot);
  ++counters_.snapshots_made;
  maintain();
  if (!kept_.empty() && kept_.front() == snapshot) on_kept(*snapshot);
}

void Snapshots::note_use(const std::shared_ptr<Snapshot>& snapshot) {
  if (snapshot->uses++ == 0) planner_.note_success(snapshot->owner, snapshot->family, snapshot->prefix);
  ++counters_.snapshots_used;
  snapshot->used_at = clock_.now();
  const bool was_kept = kept_.remove(snapshot) > 0;
  if (was_kept) kept_.push_front(snapshot);
}

bool Snapshots::is_worth_keeping(const Snapshot& snapshot) const {
  const auto lifetime = settings_.snapshot_timeout / (snapshot.uses == 0 ? unused_share : 1);
  return settings_.keeps_snapshots && snapshot.failures < snapshot.uses + max_excess_failures &&
         clock_.now() - snapshot.used_at < lifetime && snapshot.process->is_alive();
}

void Snapshots::maintain() {
  std::vector<OwnedBytes> costs;
  for (auto next = kept_.begin(); next != kept_.end();) {
    const auto place = next++;
    const Snapshot& snapshot = **place;
    if (!is_worth_keeping(snapshot)) {
      retire(place);
      continue;
    }

    costs.push_back({snapshot.owner, bytes_of_snapshot(snapshot)});
  }
  while (const auto index = next_to_evict(costs, settings_.max_snapshot_bytes, max_snapshots)) {
    retire(std::next(kept_.begin(), static_cast<ptrdiff_t>(*index)));
    costs.erase(costs.begin() + static_cast<ptrdiff_t>(*index));
  }
  counters_.snapshot_bytes = bytes_of_all(nullptr);
  // No snapshot is evicted for the sake of a spare worker.
  for (const auto& snapshot : kept_) {
    const bool is_in_the_way = counters_.snapshot_bytes > settings_.max_snapshot_bytes;
    if (snapshot->process->forker().has_spare() &&
        (is_in_the_way || clock_.now() - snapshot->used_at > spare_lifetime))
      background_.post([process = snapshot->process] { process->forker().drop_spare(); });
  }

  for (auto& process : retired_) {
    if (process.use_count() == 1) background_.post([last_owner = std::move(process)] {});
  }
  retired_.remove(nullptr);
  planner_.forget_before(clock_.now() - settings_.snapshot_timeout);
}

void Snapshots::retire(List::iterator snapshot) {
  retired_.push_back((*snapshot)->process);
  kept_.erase(snapshot);
}

}  // namespace kcache::core
