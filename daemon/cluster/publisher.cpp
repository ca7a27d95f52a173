#include "daemon/cluster/publisher.hpp"

#include "daemon/store/labels.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t max_bytes_in_memory = 256 * mebibyte;
constexpr size_t max_known_entries = 200'000;
constexpr size_t max_open_tickets = 100'000;
constexpr size_t errands_per_check = 64;
// An entry that takes the cluster down each time must not do so for ever.
constexpr int max_tries = 4;
constexpr std::chrono::minutes retry_period(1);

constexpr size_t stretch_entries = 64;
constexpr size_t entries_per_trail_start = 8;
constexpr size_t max_stretches = 1024;
constexpr std::chrono::seconds trail_write_period(2);
// After a longer pause, what follows is taken for another job.
constexpr std::chrono::minutes longest_pause_in_a_job(10);

std::string series_of(const SharedTier::Use& use) {
  return std::string(use.scope.view()) + use.tool;
}

}  // namespace

Publisher::Publisher(const Settings& settings, const Clock& clock, SealedStore& store, ClusterHealth& health,
                     Executor& loop, Load load, Families::LoadOutline outline)
    : clock_(clock),
      is_read_only_(settings.cluster_read_only),
      refresh_period_(refresh_period(settings)),
      store_(store),
      health_(health),
      loop_(loop),
      load_(std::move(load)),
      known_since_(clock.now()),
      families_(store, health, std::move(outline)) {}

uint64_t Publisher::open_ticket(bool is_entry) {
  open_tickets_[++last_ticket_] = is_entry;
  return last_ticket_;
}

void Publisher::publish(std::shared_ptr<const Entry> entry, uid_t owner) {
  if (is_read_only_) return;
  const EntryInfo& info = entry->info;
  const SharedTier::Use use{info.request, entry->key, entry->output->size(),           owner,
                            info.scope,   info.tool,  !label_in(entry->probes).empty()};
  known_.insert(use.key);
  add_to_trail(use);
  const Errand errand{use, open_ticket(true), /*must_send=*/true};
  if (info.is_supplied() && !use.has_label) series_[series_of(use)].open_tickets.insert(errand.ticket);
  if (health_.is_up() && bytes_in_memory_ <= max_bytes_in_memory) return send(errand, std::move(entry));
  health_.note_skipped(1);
  postpone(errand);
}

void Publisher::note_use(const SharedTier::Use& use) {
  if (is_read_only_ || !known_.insert(use.key).second) return;
  add_to_trail(use);
  postpone({use, open_ticket(false)});
}

void Publisher::postpone(const Errand& errand) {
  if (open_tickets_.size() > max_open_tickets || errand.tries == max_tries) return give_up(errand);
  backlog_.push_back(errand);
}

void Publisher::give_up(const Errand& errand) {
  if (errand.must_send && !errand.may_be_there) health_.note_unsent();
  unsent_.push_back(errand.use.key);
  close_ticket(errand, /*has_failed=*/true);
}

void Publisher::close_ticket(const Errand& errand, bool has_failed) {
  open_tickets_.erase(errand.ticket);
  const std::string name = series_of(errand.use);
  const auto series = series_.find(name);
  if (series == series_.end() || series->second.open_tickets.erase(errand.ticket) == 0) return;
  if (has_failed) series->second.failed.push_back(errand);
  release_held(name);
}

// What has failed is tried again first. After its last try, it no longer keeps any label from other nodes,
// which must in any case cope with an entry that has expired.
void Publisher::hold(const Errand& errand, Series& series) {
  series.held[errand.ticket] = errand;
  for (Errand& failed : std::exchange(series.failed, {})) {
    if (failed.tries >= max_tries) continue;
    // It has been counted as unsent already.
    failed.may_be_there = true;
    open_tickets_[failed.ticket] = false;
    series.open_tickets.insert(failed.ticket);
    start_write(failed, nullptr);
  }
  release_held(series_of(errand.use));
}

void Publisher::release_held(const std::string& name) {
  auto& [open, failed, held] = series_.at(name);
  while (!held.empty() && (open.empty() || held.begin()->first < *open.begin())) {
    const Errand errand = held.extract(held.begin()).mapped();
    if (failed.empty()) {
      start_write(errand, nullptr);
    } else {
      give_up(errand);
    }
  }
  if (open.empty() && failed.empty()) series_.erase(name);
}

// Without an entry, it is loaded when its turn has come.
void Publisher::send(Errand errand, std::shared_ptr<const Entry> entry) {
  errand.must_send = true;
  open_tickets_[errand.ticket] = !errand.may_be_there;
  const auto series = errand.use.has_label ? series_.find(series_of(errand.use)) : series_.end();
  if (series != series_.end()) return hold(errand, series->second);
  start_write(errand, std::move(entry));
}

void Publisher::start_write(const Errand& errand, std::shared_ptr<const Entry> entry) {
  const uint64_t held = entry ? errand.use.bytes : 0;
  bytes_in_memory_ += held;
  // Large entries share a key, so that only one of them is being encoded at a time.
  std::vector<Digest> keys{errand.use.request, errand.use.key};
  if (errand.use.bytes > SealedStore::largest_whole_entry) keys.emplace_back();
  writes_.post(std::move(keys), [this, errand = errand, entry = std::move(entry), held]() mutable {
    // The entry may have been purged or evicted, or be one of a bundle.
    bool is_gone = false;
    Result<> written = Error{ErrorCode::unreachable, ""};
    health_.attempt([&] {
      const std::optional<Entry> loaded = entry ? *entry : load_(errand.use.key);
      is_gone = !loaded;
      ++errand.tries;
      written = loaded ? store_.put(*loaded, errand.use.user) : Result<>();
      if (loaded && written) families_.add(*loaded, errand.use.user, errand.ticket);
      return written;
    });
    if (written && !is_gone) health_.note_published();
    loop_.post([this, errand, held, written] {
      bytes_in_memory_ -= held;
      if (written) {
        close_ticket(errand, /*has_failed=*/false);
      } else if (written.error().code == ErrorCode::unreachable) {
        postpone(errand);
      } else {
        give_up(errand);
      }
    });
  });
}

void Publisher::start_backlog() {
  if (is_checking_ || !health_.is_up()) return;
  std::vector<Errand> errands;
  std::vector<UsedEntry> entries;
  for (; !backlog_.empty() && errands.size() < errands_per_check; backlog_.pop_front()) {
    const Errand& errand = backlog_.front();
    if (errand.must_send) {
      send(errand, nullptr);
    } else {
      errands.push_back(errand);
      entries.push_back({errand.use.request, errand.use.key, errand.use.bytes});
    }
  }
  if (errands.empty()) return;
  is_checking_ = true;
  families_.keep(entries, errands.front().ticket);
  writes_.post({}, [this, errands = std::move(errands), entries = std::move(entries)] {
    Result<std::vector<bool>> are_whole = Error{ErrorCode::unreachable, ""};
    health_.attempt([&] { return are_whole = store_.keep(entries); }, entries.size());
    loop_.post([this, errands, are_whole] { on_checked(errands, are_whole); });
  });
}

void Publisher::on_checked(const std::vector<Errand>& errands, const Result<std::vector<bool>>& are_whole) {
  is_checking_ = false;
  for (size_t index = 0; index < errands.size(); ++index) {
    Errand errand = errands[index];
    if (are_whole && (*are_whole)[index]) {
      open_tickets_.erase(errand.ticket);
    } else if (health_.is_up()) {
      // A back end that refuses to tell may still take the entry.
      errand.may_be_there = !are_whole;
      send(errand, nullptr);
    } else {
      ++errand.tries;
      postpone(errand);
    }
  }
  start_backlog();
}

void Publisher::remove(const Digest& key) {
  if (is_read_only_) return;
  writes_.post({key}, [this, key, ticket = open_ticket(false)] {
    health_.attempt([&] { return store_.remove({key}); });
    loop_.post([this, ticket] { open_tickets_.erase(ticket); });
  });
}

void Publisher::release(const Digest& reservation, const Digest& awaited, std::function<void()> done) {
  writes_.post({awaited}, [this, reservation, done = std::move(done), ticket = open_ticket(false)] {
    health_.attempt([&] { return store_.release(reservation); });
    loop_.post([this, done, ticket] {
      open_tickets_.erase(ticket);
      done();
    });
  });
}

void Publisher::add_to_trail(const SharedTier::Use& use) {
  const std::pair key(use.user, std::string(use.scope.view()));
  if (stretches_.size() == max_stretches && !stretches_.contains(key)) return;
  Stretch& stretch = stretches_[key];
  const UsedEntry used{use.request, use.key, use.bytes};
  stretch.trail.push_back(used);
  if (stretch.trail.size() > stretch_entries) {
    write_trail(stretch);
    stretch = {{used}, 0, {}};
  }
  stretch.last_use = clock_.now();
}

void Publisher::write_trail(Stretch& stretch) {
  const Trail& trail = stretch.trail;
  if (!health_.is_up() || std::exchange(stretch.written, trail.size()) == trail.size()) return;
  for (size_t start = 0; start + 1 < trail.size(); start += entries_per_trail_start) {
    const Digest request = trail[start].request;
    const Trail next(trail.data() + start + 1, trail.data() + trail.size());
    writes_.post({content_digest(request.view())}, [this, request, next, ticket = open_ticket(false)] {
      health_.attempt([&] { return store_.put_trail(request, next); });
      loop_.post([this, ticket] { open_tickets_.erase(ticket); });
    });
  }
}

void Publisher::flush() {
  for (auto& [key, stretch] : stretches_) write_trail(stretch);
  start_backlog();
}

uint64_t Publisher::end_job(uid_t user) {
  flush();
  std::erase_if(stretches_, [&](const auto& stretch) { return stretch.first.first == user; });
  next_retry_ = {};
  return last_ticket_;
}

Publisher::Pending Publisher::pending(uint64_t through_ticket) const {
  Pending pending{families_.pending(through_ticket)};
  for (const auto& [ticket, is_entry] : open_tickets_) {
    if (ticket > through_ticket) break;
    ++pending.writes;
    if (is_entry) ++pending.entries;
  }
  return pending;
}

void Publisher::tick() {
  const TimePoint now = clock_.now();
  // A back end that has been away may have lost what it had.
  const uint64_t recoveries = health_.recoveries();
  const bool is_back = std::exchange(seen_recoveries_, recoveries) != recoveries && recoveries > 1;
  if (is_back || now - known_since_ > refresh_period_ || known_.size() > max_known_entries) {
    known_.clear();
    known_since_ = now;
    for (auto& [name, series] : series_) series.failed.clear();
    std::erase_if(series_, [](const auto& series) { return series.second.open_tickets.empty(); });
  }
  if (now >= next_retry_) {
    next_retry_ = now + retry_period;
    for (const Digest& key : std::exchange(unsent_, {})) known_.erase(key);
  }
  if (now < next_trail_write_) return start_backlog();
  next_trail_write_ = now + trail_write_period;
  flush();
  std::erase_if(stretches_,
                [&](const auto& stretch) { return now - stretch.second.last_use > longest_pause_in_a_job; });
}

}  // namespace kcache::core
