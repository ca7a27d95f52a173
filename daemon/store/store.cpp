#include "daemon/store/store.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>
#include <set>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"
#include "daemon/store/migrations.hpp"
#include "daemon/store/probe_lists.hpp"

namespace kcache::core {
namespace {

// An entry's rows in the index take roughly this much.
constexpr uint64_t index_bytes = 512;
// made_from() looks at no more than this many entries.
constexpr size_t max_relatives = 64;

// Sums up the users of a store, or the accounts of a user.
struct Usage {
  void add(uint64_t size) {
    ++count;
    bytes += size;
    largest = std::max(largest, size);
  }
  uint64_t spared_below(uint64_t room) const { return std::min(room / (2 * count), largest); }

  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t largest = 0;
};

// Returns the accounts that may lose an entry when a store of this size is full.
//
// A user who has less than half of an equal share of the store keeps every entry, unless nobody has more. The
// same rule then divides a user's bytes among their accounts. So making up scopes gains nothing against other
// users, and one scope cannot push out all that another has under the same uid.
std::vector<Account> accounts_to_evict_from(const std::map<Account, Totals>& accounts, uint64_t max_size) {
  std::map<uid_t, Usage> by_user;
  for (const auto& [account, totals] : accounts) by_user[account.user].add(totals.bytes);
  Usage users;
  for (const auto& [user, own] : by_user) users.add(own.bytes);

  std::vector<Account> chosen;
  for (const auto& [account, totals] : accounts) {
    const Usage& own = by_user[account.user];
    if (own.bytes >= users.spared_below(max_size) && totals.bytes >= own.spared_below(own.bytes))
      chosen.push_back(account);
  }
  return chosen;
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
  if (const auto unreclaimed = read_record<uint64_t>(*database_, unreclaimed_row))
    unreclaimed_ = unreclaimed->value_or(0);
  if (const auto drivers = read_record<std::vector<std::string>>(*database_, imported_drivers_row))
    imported_drivers_ = drivers->value_or(std::vector<std::string>());
}

Store::~Store() {
  static_cast<void>(write_touches());
}

void Store::touch(const Digest& key) {
  const uint64_t now = next_timestamp();
  const Lock lock(figures_mutex_);
  Touch& touch = touches_[key];
  touch.used_ns = now;
  ++touch.hits;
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
  auto stored = read_probe_lists(*database_, request);
  const auto lists = std::make_shared<ProbeLists>(stored ? std::move(*stored) : ProbeLists());
  // An empty result is kept too, because a hit on an entry for any driver first finds no lists under its own
  // key.
  if (stored) hot_lists_.insert(request, lists, size_of(*lists), version);
  return lists;
}

bool Store::has_entry(const Digest& key) {
  const auto row = database_->get(Table::index, row_of(info_prefix, key));
  return row && *row;
}

std::shared_ptr<const CompileOutput> Store::load_output(const Digest& key) {
  const uint64_t version = hot_outputs_.version();
  std::shared_ptr<const CompileOutput> output = read_output(key);
  if (output) hot_outputs_.insert(key, output, output->size(), version);
  return output;
}

void Store::keep_in_memory(const Digest& key, const std::shared_ptr<const ProbeLists>& lists) {
  hot_lists_.insert(key, lists, size_of(*lists), hot_lists_.version());
}

void Store::keep_in_memory(const Digest& key, const std::shared_ptr<const CompileOutput>& output) {
  const uint64_t version = hot_outputs_.version();
  if (!has_entry(key)) hot_outputs_.insert(key, output, output->size(), version);
}

std::shared_ptr<const CompileOutput> Store::read_output(const Digest& key) {
  bool is_there = false;
  std::optional<CompileOutput> unsealed;
  const auto read = database_->lend(Table::outputs, key.view(), [&](std::string_view value) {
    is_there = true;
    unsealed = unseal(key, value);
  });
  if (unsealed) return share_output(std::move(*unsealed));
  if (read ? !is_there : read.error().code != ErrorCode::damaged) return nullptr;
  const Lock lock(figures_mutex_);
  ++figures_.damaged;
  damaged_.push_back(key);
  return nullptr;
}

EntryLabel Store::load_label(const Digest& key) {
  if (const auto stored = read_record<EntryLabel>(*database_, row_of(label_prefix, key)); stored && *stored)
    return **stored;
  // Damage is left for a hit or for "verify" to report.
  const auto value = database_->get(Table::outputs, key.view());
  const auto output = value && *value ? unseal(key, **value) : std::nullopt;
  if (!output) return {};
  EntryLabel label = label_of(*output);
  const Lock lock(write_mutex_);
  if (const auto info = read_record<EntryInfo>(*database_, row_of(info_prefix, key)); info && *info) {
    Batch batch;
    batch.put(Table::index, row_of(label_prefix, key), encode_record(label));
    // On a full disk, the label is made again the next time.
    static_cast<void>(database_->write(batch));
  }
  return label;
}

uint64_t Store::load_hits(const Digest& key) {
  const auto hits = read_record<uint64_t>(*database_, row_of(hits_prefix, key));
  return hits ? hits->value_or(0) : 0;
}

std::string Store::load_counters() {
  const auto value = database_->get(Table::index, counters_row);
  return value ? value->value_or("") : "";
}

Result<> Store::save_counters(std::string encoded) {
  Batch batch;
  batch.put(Table::index, counters_row, std::move(encoded));
  return note_if_lost(database_->write(batch));
}

std::vector<std::string> Store::imported_drivers() const {
  const Lock lock(figures_mutex_);
  return imported_drivers_;
}

Result<> Store::add_imported_drivers(const BundleTargets& targets) {
  const Lock lock(write_mutex_);
  std::vector<std::string> drivers = imported_drivers();
  targets.add_drivers_to(drivers);
  Batch batch;
  batch.put(Table::index, imported_drivers_row, encode_record(drivers));
  if (auto written = note_if_lost(database_->write(batch)); !written) return written;
  const Lock figures_lock(figures_mutex_);
  imported_drivers_ = std::move(drivers);
  return {};
}

bool Store::is_damaged(const Digest& key) {
  const auto value = database_->get(Table::outputs, key.view());
  if (!value) return value.error().code == ErrorCode::damaged;
  if (*value) return !unseal(key, **value);
  // The entry may have been evicted just now, so a missing output counts as damage only if the index still
  // lists the entry.
  const auto info = read_record<EntryInfo>(*database_, row_of(info_prefix, key));
  return info && *info;
}

Provenance Store::load_provenance(const Digest& key) {
  const auto value = database_->get(Table::outputs, row_of(provenance_prefix, key));
  if (!value || !*value) return Provenance();
  return decode_record<Provenance>(**value).value_or(Provenance());
}

std::optional<PathList> Store::load_probes(const EntryInfo& info) {
  return read_probe_list(*database_, info.request, info.probe_list);
}

std::optional<EntryInfo> Store::load_info(const Digest& key) {
  auto info = read_record<EntryInfo>(*database_, row_of(info_prefix, key));
  return info ? std::move(*info) : std::nullopt;
}

std::optional<Entry> Store::load_entry(const Digest& key) {
  const auto info = load_info(key);
  if (!info) return std::nullopt;
  auto probes = load_probes(*info);
  if (!probes) return std::nullopt;
  auto output = read_output(key);
  if (!output) return std::nullopt;
  return Entry{key, *info, std::move(*probes), load_provenance(key), std::move(output)};
}

std::vector<EntryInfo> Store::made_from(const Digest& source) {
  std::vector<EntryInfo> infos;
  size_t rows = 0;
  const auto collect = [&](std::string_view row, std::string_view /*value*/) {
    const auto info =
        read_record<EntryInfo>(*database_, row_of(info_prefix, key_in_row(row).value_or(Digest())));
    if (info && *info) infos.push_back(**info);
    ++rows;
    return rows < max_relatives;
  };
  static_cast<void>(database_->scan(row_of(source_prefix, source), "", collect));
  return infos;
}

Result<> Store::put(Entry entry, uid_t owner) {
  const Digest& key = entry.key;
  EntryInfo& info = entry.info;
  const std::shared_ptr<const CompileOutput>& output = entry.output;
  std::string sealed = seal(key, *output);
  std::string encoded_provenance = encode_record(entry.provenance);
  std::string label = encode_record(label_of(*output, entry.guessed_kernel));
  info.owners = {owner};
  info.size = sealed.size() + encoded_provenance.size() + entry.probes.packed().size() + info.name.size() +
              index_bytes;
  const uint64_t max_size = max_size_;
  if (info.size > max_size)
    return Error{ErrorCode::over_limit, "an entry of " + format_size(info.size) + " is larger than max-size"};

  const Lock lock(write_mutex_);
  if (auto evicted = evict_down_to(max_size - info.size); !evicted) return evicted;
  const auto earlier = read_record<EntryInfo>(*database_, row_of(info_prefix, key));
  if (!earlier) return earlier.error();

  Batch batch;
  Totals replaced;
  bool is_new_for_owner = true;
  info.created_ns = info.used_ns = next_timestamp();
  if (const std::optional<EntryInfo>& old = *earlier) {
    replaced = {1, old->size};
    is_new_for_owner = std::ranges::count(old->owners, owner) == 0;
    info.owners = old->owners;
    if (is_new_for_owner) info.owners.push_back(owner);
    info.is_in_overflow = old->is_in_overflow;
    batch.erase(Table::index, use_row(*old, key));
  } else if (info.is_supplied()) {
    const Lock figures_lock(figures_mutex_);
    info.is_in_overflow =
        !has_room_for(Account::of_supplied(owner, info.scope, info.tool), figures_.by_account);
  }
  if (auto added = add_list_use(*database_, entry, owner, is_new_for_owner, batch); !added) return added;
  batch.put(Table::index, row_of(label_prefix, key), std::move(label));
  batch.put(Table::outputs, std::string(key.view()), std::move(sealed));
  batch.put(Table::outputs, row_of(provenance_prefix, key), std::move(encoded_provenance));
  batch.put(Table::index, row_of(source_prefix, info.source).append(key.view()), "");
  index_use(key, info, batch);
  Result<> written = commit(batch, account_of(info), {1, info.size}, replaced);
  has_refused_entry_ = !written;
  if (!written) return written;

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
  Batch batch;
  batch.erase(Table::index, unreclaimed_row);
  // If this fails, a later daemon only compacts too early.
  static_cast<void>(database_->write(batch));
  return note_if_lost(database_->compact());
}

bool Store::wants_reclaim() const {
  // A compaction is worth its cost once it frees a fifth of the cap. The fixed part keeps a small store from
  // being compacted after every few evictions.
  const uint64_t threshold = max_size_ / 5 + 4 * mebibyte;
  return unreclaimed_ > threshold;
}

bool Store::is_reclaim_cheap() const {
  return 4 * unreclaimed_ >= total_bytes();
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
  for (const auto& [key, touch] : touches) {
    auto info = read_record<EntryInfo>(*database_, row_of(info_prefix, key));
    if (!info || !*info) continue;
    batch.erase(Table::index, use_row(**info, key));
    (*info)->used_ns = touch.used_ns;
    batch.put(Table::index, row_of(hits_prefix, key), encode_record(load_hits(key) + touch.hits));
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
  // Each account's first use_row() names its least recently used entry. The oldest of those is evicted. What
  // is known of each account is a lower bound, so only the account with the lowest bound needs to be read.
  std::set<std::pair<std::string, Account>> by_bound;
  for (const Account& account : accounts_to_evict_from(accounts, max_size_))
    by_bound.emplace(use_in_row(oldest_use_[account]), account);
  std::string oldest_row;
  Account payer;
  uint64_t size = 0;
  const auto visit_first = [&](std::string_view row, std::string_view value) {
    oldest_row = row;
    size = decode_record<uint64_t>(value).value_or(0);
    return false;
  };
  while (!by_bound.empty()) {
    payer = by_bound.extract(by_bound.begin()).value().second;
    oldest_row.clear();
    auto scanned = note_if_lost(database_->scan(use_rows(payer), oldest_use_[payer], visit_first));
    if (!scanned) return scanned;
    if (oldest_row.empty()) {
      // Totals with no entries behind them can only come from damage, so they are cleared.
      Batch empty;
      return commit(empty, payer, {}, accounts.at(payer));
    }
    oldest_use_[payer] = oldest_row;
    if (by_bound.empty() || use_in_row(oldest_row) <= by_bound.begin()->first) break;
    by_bound.emplace(use_in_row(oldest_row), payer);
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
  const Lock lock(figures_mutex_);
  ++figures_.evicted;
  return {};
}

Result<Totals> Store::remove_entry(const Digest& key) {
  const auto found = read_record<EntryInfo>(*database_, row_of(info_prefix, key));
  if (!found) return found.error();
  Batch batch;
  batch.erase(Table::outputs, std::string(key.view()));
  batch.erase(Table::outputs, row_of(provenance_prefix, key));
  batch.erase(Table::index, row_of(info_prefix, key));
  batch.erase(Table::index, row_of(label_prefix, key));
  batch.erase(Table::index, row_of(hits_prefix, key));
  Totals removed;
  if (const std::optional<EntryInfo>& info = *found) {
    removed = {1, info->size};
    batch.erase(Table::index, use_row(*info, key));
    batch.erase(Table::index, row_of(source_prefix, info->source).append(key.view()));
    if (const auto dropped = drop_list_use(*database_, *info, batch); !dropped) return dropped.error();
  }
  batch.put(Table::index, unreclaimed_row, encode_record(unreclaimed_ + removed.bytes));
  const Account payer = *found ? account_of(**found) : Account();
  if (const auto written = commit(batch, payer, {}, removed); !written) return written.error();
  if (*found) hot_lists_.erase((*found)->request);
  hot_outputs_.erase(key);
  unreclaimed_ += removed.bytes;
  return removed;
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

  batch.put(Table::index, row_of(info_prefix, key), encode_record(info));
  batch.put(Table::index, std::move(row), encode_record(info.size));
}

}  // namespace kcache::core
