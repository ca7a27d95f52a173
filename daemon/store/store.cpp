#include "daemon/store/store.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"
#include "daemon/store/eviction.hpp"
#include "daemon/store/migrations.hpp"
#include "daemon/store/shared_output.hpp"

namespace kcache::core {
namespace {

// An entry's rows in the index take roughly this much.
constexpr uint64_t index_bytes = 512;
// made_from() looks at no more than this many entries.
constexpr size_t max_relatives = 64;

// Moves this user's use of the list to the front, and drops their oldest if they have too many.
void add_use(std::vector<ListUse>& uses, const Digest& list, uid_t owner, bool is_new_entry) {
  auto use = std::find_if(uses.begin(), uses.end(),
                          [&](const ListUse& one) { return one.list == list && one.owner == owner; });
  if (use == uses.end()) use = uses.insert(use, {list, owner, 0});
  if (is_new_entry || use->entries == 0) ++use->entries;
  std::rotate(uses.begin(), use, use + 1);
  size_t uses_by_owner = 0;
  std::erase_if(uses, [&](const ListUse& one) {
    if (one.owner != owner) return false;
    ++uses_by_owner;
    return uses_by_owner > Store::max_lists_per_user;
  });
}

bool has_owner(const std::vector<uid_t>& owners, uid_t owner) {
  return std::find(owners.begin(), owners.end(), owner) != owners.end();
}

}  // namespace

uint64_t Store::system_time() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Store::Store(std::unique_ptr<Database> database, uint64_t max_size, uint64_t memory_budget, WallClock clock)
    : database_(std::move(database)),
      max_size_(max_size),
      clock_(std::move(clock)),
      hot_lists_(memory_budget / 4),
      hot_outputs_(memory_budget - memory_budget / 4) {
  Figures figures;
  const auto add_totals = [&](std::string_view row, std::string_view value) {
    const Totals totals = decode_record<Totals>(value).value_or(Totals());
    figures.by_account[account_in_totals_row(row)] = totals;
    figures.totals.entries += totals.entries;
    figures.totals.bytes += totals.bytes;
    return true;
  };
  static_cast<void>(note_if_lost(database_->scan(totals_prefix, "", add_totals)));
  figures_ = std::move(figures);
}

Store::~Store() {
  static_cast<void>(write_touches());
}

void Store::touch(const Digest& key) {
  const uint64_t now = next_timestamp();
  const Lock lock(figures_mutex_);
  touches_[key] = now;
}

Store::Figures Store::figures() const {
  const Lock lock(figures_mutex_);
  return figures_;
}

uint64_t Store::total_bytes() const {
  const Lock lock(figures_mutex_);
  return figures_.totals.bytes;
}

std::shared_ptr<const ProbeLists> Store::load_lists(const Digest& request) {
  const uint64_t version = hot_lists_.version();
  auto lists = std::make_shared<ProbeLists>();
  const auto uses = read<std::vector<ListUse>>(request_row(request));
  if (!uses || !*uses) return lists;
  uint64_t size = 0;
  for (const ListUse& use : **uses) {
    auto list =
        std::find_if(lists->begin(), lists->end(), [&](const ProbeList& one) { return one.key == use.list; });
    if (list == lists->end()) {
      auto packed = database_->get(Table::index, list_row(request, use.list));
      if (!packed || !*packed) continue;
      PathList paths(std::move(**packed));
      if (probe_list_key(paths) != use.list) continue;
      size += paths.packed().size();
      list = lists->insert(list, {use.list, std::move(paths), {}});
    }
    list->owners.push_back(use.owner);
  }
  hot_lists_.insert(request, lists, size, version);
  return lists;
}

std::shared_ptr<const CompileOutput> Store::load_output(const Digest& key) {
  const uint64_t version = hot_outputs_.version();
  const auto value = database_->get(Table::outputs, key.view());
  if (!value && value.error().code != ErrorCode::damaged) return nullptr;
  if (value && !*value) return nullptr;
  std::optional<CompileOutput> unsealed;
  if (value) unsealed = unseal(key, **value);
  if (!unsealed) {
    const Lock lock(figures_mutex_);
    ++figures_.damaged;
    damaged_.push_back(key);
    return nullptr;
  }
  auto output = share_output(std::move(*unsealed));
  hot_outputs_.insert(key, output, output->size(), version);
  return output;
}

bool Store::is_damaged(const Digest& key) {
  const auto value = database_->get(Table::outputs, key.view());
  if (!value) return value.error().code == ErrorCode::damaged;
  if (*value) return !unseal(key, **value);
  // The entry may have been evicted just now, so a missing output counts as damage only if the index still
  // lists the entry.
  const auto info = read<EntryInfo>(info_row(key));
  return info && *info;
}

Provenance Store::load_provenance(const Digest& key) {
  const auto value = database_->get(Table::outputs, provenance_row(key));
  if (!value || !*value) return Provenance();
  return decode_record<Provenance>(**value).value_or(Provenance());
}

std::optional<PathList> Store::load_probes(const EntryInfo& info) {
  auto packed = database_->get(Table::index, list_row(info.request, info.probe_list));
  if (!packed || !*packed) return std::nullopt;
  PathList paths(std::move(**packed));
  if (probe_list_key(paths) != info.probe_list) return std::nullopt;
  return paths;
}

std::optional<Entry> Store::load_entry(const Digest& key) {
  const auto info = read<EntryInfo>(info_row(key));
  if (!info || !*info) return std::nullopt;
  auto probes = load_probes(**info);
  if (!probes) return std::nullopt;
  auto output = load_output(key);
  if (!output) return std::nullopt;
  return Entry{key, **info, std::move(*probes), load_provenance(key), std::move(output)};
}

std::vector<EntryInfo> Store::made_from(const Digest& source) {
  std::vector<EntryInfo> infos;
  size_t rows = 0;
  const auto collect = [&](std::string_view row, std::string_view /*value*/) {
    const auto info = read<EntryInfo>(info_row(key_in_row(row).value_or(Digest())));
    if (info && *info) infos.push_back(**info);
    ++rows;
    return rows < max_relatives;
  };
  static_cast<void>(database_->scan(source_rows(source), "", collect));
  return infos;
}

Result<> Store::put(Entry entry, uid_t owner) {
  auto& [key, info, probes, provenance, output] = entry;
  std::string sealed = seal(key, *output);
  std::string encoded_provenance = encode_record(provenance);
  info.owners = {owner};
  info.size =
      sealed.size() + encoded_provenance.size() + probes.packed().size() + info.name.size() + index_bytes;
  const uint64_t max_size = max_size_;
  if (info.size > max_size)
    return Error{ErrorCode::over_limit, "an entry of " + format_size(info.size) + " is larger than max-size"};

  const Lock lock(write_mutex_);
  if (auto evicted = evict_down_to(max_size - info.size); !evicted) return evicted;
  const auto earlier = read<EntryInfo>(info_row(key));
  if (!earlier) return earlier.error();

  Batch batch;
  Totals replaced;
  bool is_new_for_owner = true;
  info.created_ns = info.used_ns = next_timestamp();
  if (const std::optional<EntryInfo>& old = *earlier) {
    replaced = {1, old->size};
    is_new_for_owner = !has_owner(old->owners, owner);
    info.owners = old->owners;
    if (is_new_for_owner) info.owners.push_back(owner);
    info.is_in_overflow = old->is_in_overflow;
    batch.erase(Table::index, use_row(*old, key));
  } else if (info.is_supplied()) {
    const Lock figures_lock(figures_mutex_);
    info.is_in_overflow =
        !has_room_for(Account::of_supplied(owner, info.scope, info.tool), figures_.by_account);
  }
  const auto note_use = [&](std::vector<ListUse>& uses) {
    add_use(uses, entry.info.probe_list, owner, is_new_for_owner);
  };
  if (auto changed = change_list_uses(info, note_use, batch); !changed) return changed;
  batch.put(Table::index, list_row(info.request, info.probe_list), probes.packed());
  batch.put(Table::outputs, std::string(key.view()), std::move(sealed));
  batch.put(Table::outputs, provenance_row(key), std::move(encoded_provenance));
  batch.put(Table::index, source_rows(info.source).append(key.view()), "");
  index_use(key, info, batch);
  if (auto written = commit(batch, account_of(info), {1, info.size}, replaced); !written) return written;

  hot_lists_.erase(info.request);
  hot_outputs_.erase(key);
  hot_outputs_.insert(key, output, output->size(), hot_outputs_.version());
  const Lock figures_lock(figures_mutex_);
  std::erase(damaged_, key);
  return {};
}

Result<> Store::scan(std::string_view from, const Visitor& visit) {
  {
    // Listing still works on a full disk, with older times of use.
    const Lock lock(write_mutex_);
    static_cast<void>(write_touches());
  }
  const auto each_row = [&](std::string_view row, std::string_view value) {
    const auto key = key_in_row(row);
    const auto info = decode_record<EntryInfo>(value);
    if (!key || !info) return true;
    return visit(*key, *info);
  };
  return note_if_lost(database_->scan(info_prefix, std::string(info_prefix).append(from), each_row));
}

Result<Totals> Store::remove(const std::vector<Digest>& keys) {
  Totals removed;
  for (const Digest& key : keys) {
    const Lock lock(write_mutex_);
    const auto one = remove_entry(key);
    if (!one) return one.error();
    removed.entries += one->entries;
    removed.bytes += one->bytes;
  }
  return removed;
}

Result<> Store::reclaim() {
  unreclaimed_ = 0;
  return note_if_lost(database_->compact());
}

bool Store::wants_reclaim() const {
  // A compaction is worth its cost once it frees a fifth of the cap. The fixed part keeps a small store from
  // being compacted after every few evictions.
  const uint64_t threshold = max_size_ / 5 + 4 * mebibyte;
  return unreclaimed_ > threshold;
}

Result<> Store::maintain() {
  const Lock lock(write_mutex_);
  std::vector<Digest> damaged;
  {
    const Lock figures_lock(figures_mutex_);
    damaged.swap(damaged_);
  }
  for (const Digest& key : damaged) {
    if (const auto removed = remove_entry(key); !removed) return removed.error();
  }
  if (auto written = write_touches(); !written) return written;
  return evict_down_to(max_size_);
}

Result<bool> Store::migrate() {
  const Lock lock(write_mutex_);
  if (is_migrated_ || is_migration_paused_) return false;
  const auto step = migrate_some(*database_);
  if (!step) return note_if_lost(step.error()).error();
  unreclaimed_ += step->rewritten_bytes;
  is_migrated_ = step->is_last;
  // A new store goes through the migrations too, but has nothing to rewrite and so logs nothing.
  if (step->rewritten_bytes > 0 && !has_logged_migration_) {
    has_logged_migration_ = true;
    spdlog::info("migrating the store to format {}, and serving meanwhile", store_format);
  }
  if (is_migrated_ && has_logged_migration_) spdlog::info("migrated the store to format {}", store_format);
  return !is_migrated_;
}

// Never returns the same time twice, so uses have an order however coarse the clock is.
uint64_t Store::next_timestamp() {
  const uint64_t now = clock_();
  const Lock lock(figures_mutex_);
  last_timestamp_ = std::max(now, last_timestamp_ + 1);
  return last_timestamp_;
}

Result<> Store::note_if_lost(Result<> done) {
  if (!done && done.error().code == ErrorCode::damaged) is_lost_ = true;
  return done;
}

Result<> Store::write_touches() {
  decltype(touches_) touches;
  {
    const Lock lock(figures_mutex_);
    touches.swap(touches_);
  }
  Batch batch;
  for (const auto& [key, used_ns] : touches) {
    auto info = read<EntryInfo>(info_row(key));
    if (!info || !*info) continue;
    batch.erase(Table::index, use_row(**info, key));
    (*info)->used_ns = used_ns;
    index_use(key, **info, batch);
  }
  if (batch.changes.empty()) return {};
  return note_if_lost(database_->write(batch));
}

Result<> Store::evict_down_to(uint64_t bytes) {
  while (total_bytes() > bytes) {
    if (auto written = write_touches(); !written) return written;
    if (auto evicted = evict_one(); !evicted) return evicted;
  }
  return {};
}

Result<> Store::evict_one() {
  const std::map<Account, Totals> accounts = figures().by_account;
  // Each account's first use_row() names its least recently used entry. The oldest of those is evicted.
  std::string oldest_row;
  Account payer;
  uint64_t size = 0;
  for (const Account& account : accounts_to_evict_from(accounts, max_size_)) {
    bool has_rows = false;
    const auto visit_first = [&](std::string_view row, std::string_view value) {
      has_rows = true;
      if (oldest_row.empty() || use_in_row(row) < use_in_row(oldest_row)) {
        oldest_row = row;
        payer = account;
        size = decode_record<uint64_t>(value).value_or(0);
      }
      return false;
    };
    auto scanned = note_if_lost(database_->scan(use_rows(account), oldest_use_[account], visit_first));
    if (!scanned) return scanned;
    if (!has_rows) {
      // Totals with no entries behind them can only come from damage, so they are cleared.
      Batch empty;
      return commit(empty, account, {}, accounts.at(account));
    }
  }

  const auto removed = remove_entry(key_in_row(oldest_row).value_or(Digest()));
  if (!removed) return removed.error();
  Batch batch;
  batch.erase(Table::index, oldest_row);
  // If the entry's "e" row was missing or damaged, remove_entry() has not subtracted it from the totals.
  const bool is_still_counted = removed->entries == 0;
  Result<> written =
      is_still_counted ? commit(batch, payer, {}, {1, size}) : note_if_lost(database_->write(batch));
  if (!written) return written;
  if (const auto known = oldest_use_.find(payer); known != oldest_use_.end()) known->second = oldest_row;
  const Lock lock(figures_mutex_);
  ++figures_.evicted;
  return {};
}

Result<Totals> Store::remove_entry(const Digest& key) {
  const auto found = read<EntryInfo>(info_row(key));
  if (!found) return found.error();
  Batch batch;
  batch.erase(Table::outputs, std::string(key.view()));
  batch.erase(Table::outputs, provenance_row(key));
  batch.erase(Table::index, info_row(key));
  Totals removed;
  if (const std::optional<EntryInfo>& info = *found) {
    removed = {1, info->size};
    batch.erase(Table::index, use_row(*info, key));
    batch.erase(Table::index, source_rows(info->source).append(key.view()));
    const auto drop_use = [&](std::vector<ListUse>& uses) {
      for (ListUse& use : uses) {
        if (use.list == info->probe_list && has_owner(info->owners, use.owner)) --use.entries;
      }
      std::erase_if(uses, [](const ListUse& use) { return use.entries == 0; });
    };
    if (const auto changed = change_list_uses(*info, drop_use, batch); !changed) return changed.error();
  }
  const Account payer = *found ? account_of(**found) : Account();
  if (const auto written = commit(batch, payer, {}, removed); !written) return written.error();
  if (*found) hot_lists_.erase((*found)->request);
  hot_outputs_.erase(key);
  unreclaimed_ += removed.bytes;
  return removed;
}

// Applies `change` to the request's list uses, and also erases each list that the change leaves unused.
Result<> Store::change_list_uses(const EntryInfo& info,
                                 const std::function<void(std::vector<ListUse>&)>& change, Batch& batch) {
  const auto stored = read<std::vector<ListUse>>(request_row(info.request));
  if (!stored) return stored.error();
  const std::vector<ListUse> before = stored->value_or(std::vector<ListUse>());
  std::vector<ListUse> after = before;
  change(after);
  for (const ListUse& old : before) {
    if (std::none_of(after.begin(), after.end(), [&](const ListUse& use) { return use.list == old.list; })) {
      batch.erase(Table::index, list_row(info.request, old.list));
    }
  }
  if (after.empty()) {
    batch.erase(Table::index, request_row(info.request));
  } else {
    batch.put(Table::index, request_row(info.request), encode_record(after));
  }
  return {};
}

Result<> Store::commit(Batch& batch, const Account& account, const Totals& added, const Totals& removed) {
  Totals before;
  {
    const Lock lock(figures_mutex_);
    if (figures_.by_account.contains(account)) before = figures_.by_account.at(account);
  }
  const Totals after{before.entries + added.entries - std::min(removed.entries, before.entries),
                     before.bytes + added.bytes - std::min(removed.bytes, before.bytes)};
  if (after.bytes > 0) {
    batch.put(Table::index, totals_row(account), encode_record(after));
  } else {
    batch.erase(Table::index, totals_row(account));
  }
  if (auto written = note_if_lost(database_->write(batch)); !written) return written;
  const Lock lock(figures_mutex_);
  figures_.totals.entries += after.entries - before.entries;
  figures_.totals.bytes += after.bytes - before.bytes;
  figures_.by_account[account] = after;
  if (after.bytes == 0) {
    figures_.by_account.erase(account);
    oldest_use_.erase(account);
  }
  return {};
}

void Store::index_use(const Digest& key, const EntryInfo& info, Batch& batch) {
  std::string row = use_row(info, key);
  std::string& oldest = oldest_use_[account_of(info)];
  oldest = std::min(oldest, row);

  batch.put(Table::index, info_row(key), encode_record(info));
  batch.put(Table::index, std::move(row), encode_record(info.size));
}

}  // namespace kcache::core
