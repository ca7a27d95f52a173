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
  static_cast<void>(
      watch(database_->scan(totals_prefix, "", [&](std::string_view row, std::string_view value) {
        const Totals totals = figures_.by_payer[payer_in_row(row)] =
            decode_record<Totals>(value).value_or(Totals());
        figures_.totals.entries += totals.entries;
        figures_.totals.bytes += totals.bytes;
        return true;
      })));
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

bool Store::is_damaged(const Digest& key) {
  const auto value = database_->get(Table::outputs, key.view());
  if (!value) return value.error().code == ErrorCode::damaged;
  if (*value) return !unseal(key, **value);
  // It may have been evicted just now.
  const auto info = read<EntryInfo>(info_row(key));
  return info && *info;
}

Provenance Store::load_provenance(const Digest& key) {
  const auto value = database_->get(Table::outputs, provenance_row(key));
  return (value && *value ? decode_record<Provenance>(**value) : std::nullopt).value_or(Provenance());
}

std::optional<PathList> Store::load_probes(const EntryInfo& info) {
  auto packed = database_->get(Table::index, list_row(info.request, info.probe_list));
  if (!packed || !*packed) return std::nullopt;
  PathList paths(std::move(**packed));
  return probe_list_key(paths) == info.probe_list ? std::optional(std::move(paths)) : std::nullopt;
}

std::optional<Entry> Store::load_entry(const Digest& key) {
  const auto info = read<EntryInfo>(info_row(key));
  auto probes = info && *info ? load_probes(**info) : std::nullopt;
  auto output = probes ? load_output(key) : nullptr;
  if (!output) return std::nullopt;
  return Entry{key, **info, std::move(*probes), load_provenance(key), std::move(output)};
}

std::vector<EntryInfo> Store::made_from(const Digest& source) {
  std::vector<EntryInfo> infos;
  size_t rows = 0;
  static_cast<void>(
      database_->scan(source_rows(source), "", [&](std::string_view row, std::string_view /*value*/) {
        const auto info = read<EntryInfo>(info_row(key_in_row(row).value_or(Digest())));
        if (info && *info) infos.push_back(**info);
        return ++rows < 64;
      }));
  return infos;
}

Result<> Store::put(Entry entry, uid_t owner) {
  auto& [key, info, probes, provenance, output] = entry;
  std::string sealed = seal(key, *output);
  std::string made_by = encode_record(provenance);
  info.owners = {owner};
  info.size = sealed.size() + made_by.size() + probes.packed().size() + info.name.size() + index_bytes;
  const uint64_t max_size = max_size_;
  if (info.size > max_size)
    return Error{ErrorCode::over_limit, "an entry of " + format_size(info.size) + " is larger than max-size"};

  const std::lock_guard lock(write_mutex_);
  if (auto evicted = evict_down_to(max_size - info.size); !evicted) return evicted;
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
    batch.erase(Table::index, use_row(*old, key));
  }
  const auto note_use = [&](std::vector<ListUse>& uses) {
    add_use(uses, entry.info.probe_list, owner, is_new_for_owner);
  };
  if (auto changed = change_list_uses(info, note_use, batch); !changed) return changed;
  batch.put(Table::index, list_row(info.request, info.probe_list), probes.packed());
  batch.put(Table::outputs, std::string(key.view()), std::move(sealed));
  batch.put(Table::outputs, provenance_row(key), std::move(made_by));
  batch.put(Table::index, source_rows(info.source).append(key.view()), "");
  index_use(key, info, batch);
  if (auto written = commit(batch, payer_of(info), {1, info.size}, replaced); !written) return written;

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
  return watch(database_->scan(info_prefix, std::string(info_prefix).append(from), each_row));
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
  return watch(database_->compact());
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

// Never the same twice, so uses have an order however coarse the clock is.
uint64_t Store::stamp() {
  const uint64_t now = clock_();
  const std::lock_guard lock(state_mutex_);
  return last_stamp_ = std::max(now, last_stamp_ + 1);
}

}  // namespace kcache::core
