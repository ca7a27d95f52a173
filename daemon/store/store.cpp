#include "daemon/store/store.hpp"

#include <algorithm>
#include <chrono>

#include "common/keys.hpp"
#include "common/units.hpp"

namespace kcache::core {
namespace {

// What an entry's rows in the index take, roughly.
constexpr uint64_t index_bytes = 512;

// Moves this user's use of the list to the front, and drops their oldest if they have too many.
void add_use(std::vector<ListUse>& uses, const Digest& list, uid_t owner, bool is_new_entry) {
  auto use = std::find_if(uses.begin(), uses.end(),
                          [&](const ListUse& one) { return one.list == list && one.owner == owner; });
  if (use == uses.end()) use = uses.insert(use, {list, owner, 0});
  if (is_new_entry || use->entries == 0) ++use->entries;
  std::rotate(uses.begin(), use, use + 1);
  size_t own = 0;
  std::erase_if(uses,
                [&](const ListUse& one) { return one.owner == owner && ++own > Store::max_lists_per_user; });
}

bool has(const std::vector<uid_t>& owners, uid_t owner) {
  return std::find(owners.begin(), owners.end(), owner) != owners.end();
}

}  // namespace

uint64_t Store::system_time() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Store::Store(std::unique_ptr<Database> database, uint64_t max_size, uint64_t memory_budget, Clock clock)
    : database_(std::move(database)),
      max_size_(max_size),
      clock_(std::move(clock)),
      hot_lists_(memory_budget / 4),
      hot_outputs_(memory_budget - memory_budget / 4) {
  const auto totals = read<Totals>(std::string(totals_row));
  if (totals && *totals) {
    figures_.totals = **totals;
    return;
  }
  static_cast<void>(database_->scan(use_prefix, "", [&](std::string_view /*row*/, std::string_view size) {
    figures_.totals.entries += 1;
    figures_.totals.bytes += decode_record<uint64_t>(size).value_or(0);
    return true;
  }));
}

Store::~Store() {
  static_cast<void>(write_touches());
}

void Store::touch(const Digest& key) {
  const uint64_t now = stamp();
  const std::lock_guard lock(state_mutex_);
  touches_[key] = now;
}

Store::Figures Store::figures() const {
  const std::lock_guard lock(state_mutex_);
  return figures_;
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
  if (value ? !*value : value.error().code != ErrorCode::damaged) return nullptr;
  auto unsealed = value ? unseal(key, **value) : std::nullopt;
  if (!unsealed) {
    const std::lock_guard lock(state_mutex_);
    ++figures_.damaged;
    damaged_.push_back(key);
    return nullptr;
  }
  auto output = std::make_shared<const CompileOutput>(std::move(*unsealed));
  hot_outputs_.insert(key, output, output->size(), version);
  return output;
}

Result<> Store::put(const Digest& key, EntryInfo info, const PathList& probes,
                    const std::shared_ptr<const CompileOutput>& output) {
  std::string sealed = seal(key, *output);
  info.size = sealed.size() + probes.packed().size() + info.name.size() + index_bytes;
  if (info.size > max_size_) {
    return Error{ErrorCode::over_limit, "an entry of " + format_size(info.size) + " is larger than max-size"};
  }
  const uid_t owner = info.owners.at(0);
  const std::lock_guard lock(write_mutex_);
  if (auto evicted = evict_down_to(max_size_ - info.size); !evicted) return evicted;
  const auto earlier = read<EntryInfo>(info_row(key));
  if (!earlier) return earlier.error();

  Batch batch;
  Totals replaced;
  bool is_new_for_owner = true;
  info.created_ns = info.used_ns = stamp();
  if (const std::optional<EntryInfo>& old = *earlier) {
    replaced = {1, old->size};
    is_new_for_owner = !has(old->owners, owner);
    info.owners = old->owners;
    if (is_new_for_owner) info.owners.push_back(owner);
    batch.erase(Table::index, use_row(old->used_ns, key));
  }
  const auto note_use = [&](std::vector<ListUse>& uses) {
    add_use(uses, info.probe_list, owner, is_new_for_owner);
  };
  if (auto changed = change_list_uses(info, note_use, batch); !changed) return changed;
  batch.put(Table::index, list_row(info.request, info.probe_list), probes.packed());
  batch.put(Table::outputs, std::string(key.view()), std::move(sealed));
  index_use(key, info, batch);
  if (auto written = commit(batch, {1, info.size}, replaced); !written) return written;

  hot_lists_.erase(info.request);
  hot_outputs_.erase(key);
  hot_outputs_.insert(key, output, output->size(), hot_outputs_.version());
  const std::lock_guard state_lock(state_mutex_);
  std::erase(damaged_, key);
  return {};
}

Result<> Store::scan(std::string_view from, const Visitor& visit) {
  {
    // Listing still works on a full disk, with older times of use.
    const std::lock_guard lock(write_mutex_);
    static_cast<void>(write_touches());
  }
  const auto each_row = [&](std::string_view row, std::string_view value) {
    const auto key = key_in_row(row);
    const auto info = decode_record<EntryInfo>(value);
    return !key || !info || visit(*key, *info);
  };
  return database_->scan(info_prefix, std::string(info_prefix).append(from), each_row);
}

Result<Totals> Store::remove(const std::vector<Digest>& keys) {
  Totals removed;
  for (const Digest& key : keys) {
    const std::lock_guard lock(write_mutex_);
    const auto one = remove_entry(key);
    if (!one) return one.error();
    removed.entries += one->entries;
    removed.bytes += one->bytes;
  }
  return removed;
}

Result<> Store::reclaim() {
  unreclaimed_ = 0;
  return database_->compact();
}

bool Store::wants_reclaim() const {
  return unreclaimed_ > max_size_ / 5 + 4 * mebibyte;
}

Result<> Store::maintain() {
  const std::lock_guard lock(write_mutex_);
  std::vector<Digest> damaged;
  {
    const std::lock_guard state_lock(state_mutex_);
    damaged.swap(damaged_);
  }
  for (const Digest& key : damaged) {
    if (const auto removed = remove_entry(key); !removed) return removed.error();
  }
  if (auto written = write_touches(); !written) return written;
  return evict_down_to(max_size_);
}

// A row that is damaged reads as missing, so that writing it again mends it.
template <typename T>
Result<std::optional<T>> Store::read(const std::string& row) {
  const auto value = database_->get(Table::index, row);
  if (!value && value.error().code != ErrorCode::damaged) return value.error();
  return value && *value ? decode_record<T>(**value) : std::nullopt;
}

// Never the same twice, so uses have an order however coarse the clock is.
uint64_t Store::stamp() {
  const uint64_t now = clock_();
  const std::lock_guard lock(state_mutex_);
  return last_stamp_ = std::max(now, last_stamp_ + 1);
}

Result<> Store::write_touches() {
  decltype(touches_) touches;
  {
    const std::lock_guard lock(state_mutex_);
    touches.swap(touches_);
  }
  Batch batch;
  for (const auto& [key, used_ns] : touches) {
    auto info = read<EntryInfo>(info_row(key));
    if (!info || !*info) continue;
    batch.erase(Table::index, use_row((*info)->used_ns, key));
    (*info)->used_ns = used_ns;
    index_use(key, **info, batch);
  }
  return batch.changes.empty() ? Result<>() : database_->write(batch);
}

Result<> Store::evict_down_to(uint64_t bytes) {
  while (figures().totals.bytes > bytes) {
    if (auto written = write_touches(); !written) return written;
    std::string row;
    uint64_t size = 0;
    auto scanned =
        database_->scan(use_prefix, oldest_use_, [&](std::string_view first, std::string_view value) {
          row = first;
          size = decode_record<uint64_t>(value).value_or(0);
          return false;
        });
    if (!scanned) return scanned;
    Batch batch;
    // Totals with no entries behind them can only come from damage.
    if (row.empty()) return commit(batch, {}, figures().totals);
    const Digest key = key_in_row(row).value_or(Digest());
    const auto removed = remove_entry(key);
    if (!removed) return removed.error();
    if (removed->entries == 0) {
      batch.erase(Table::index, row);
      if (auto written = commit(batch, {}, {1, size}); !written) return written;
    }
    oldest_use_ = row;
    const std::lock_guard lock(state_mutex_);
    ++figures_.evicted;
  }
  return {};
}

Result<Totals> Store::remove_entry(const Digest& key) {
  const auto found = read<EntryInfo>(info_row(key));
  if (!found) return found.error();
  Batch batch;
  batch.erase(Table::outputs, std::string(key.view()));
  batch.erase(Table::index, info_row(key));
  Totals removed;
  if (const std::optional<EntryInfo>& info = *found) {
    removed = {1, info->size};
    batch.erase(Table::index, use_row(info->used_ns, key));
    const auto drop_use = [&](std::vector<ListUse>& uses) {
      for (ListUse& use : uses)
        use.entries -= use.list == info->probe_list && has(info->owners, use.owner) ? 1 : 0;
      std::erase_if(uses, [](const ListUse& use) { return use.entries == 0; });
    };
    if (const auto changed = change_list_uses(*info, drop_use, batch); !changed) return changed.error();
  }
  if (const auto written = commit(batch, {}, removed); !written) return written.error();
  if (*found) hot_lists_.erase((*found)->request);
  hot_outputs_.erase(key);
  unreclaimed_ += removed.bytes;
  return removed;
}

// Also erases each list that the change leaves unused.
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

Result<> Store::commit(Batch& batch, const Totals& added, const Totals& removed) {
  Totals totals = figures().totals;
  totals.entries += added.entries - std::min(removed.entries, totals.entries);
  totals.bytes += added.bytes - std::min(removed.bytes, totals.bytes);
  batch.put(Table::index, std::string(totals_row), encode_record(totals));
  if (auto written = database_->write(batch); !written) return written;
  const std::lock_guard lock(state_mutex_);
  figures_.totals = totals;
  return {};
}

void Store::index_use(const Digest& key, const EntryInfo& info, Batch& batch) {
  std::string row = use_row(info.used_ns, key);
  oldest_use_ = std::min(oldest_use_, row);
  batch.put(Table::index, info_row(key), encode_record(info));
  batch.put(Table::index, std::move(row), encode_record(info.size));
}

}  // namespace kcache::core
