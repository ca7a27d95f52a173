// The part of Store that keeps the order of use and the totals, and takes entries out.

#include <algorithm>

#include "daemon/store/store.hpp"

namespace kcache::core {

Result<> Store::watch(Result<> done) {
  if (!done && done.error().code == ErrorCode::damaged) is_lost_ = true;
  return done;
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
    batch.erase(Table::index, use_row(**info, key));
    (*info)->used_ns = used_ns;
    index_use(key, **info, batch);
  }
  return batch.changes.empty() ? Result<>() : watch(database_->write(batch));
}

Result<> Store::evict_down_to(uint64_t bytes) {
  while (figures().totals.bytes > bytes) {
    if (auto written = write_touches(); !written) return written;
    if (auto evicted = evict_one(); !evicted) return evicted;
  }
  return {};
}

Result<> Store::evict_one() {
  const std::map<uid_t, Totals> payers = figures().by_payer;
  uint64_t largest = 0;
  for (const auto& [payer, totals] : payers) largest = std::max(largest, totals.bytes);
  const uint64_t spared = std::min(max_size_ / (2 * payers.size()), largest);

  const size_t time_at = use_rows(0).size();
  std::string row;
  uint64_t size = 0;
  for (const auto& [payer, totals] : payers) {
    if (totals.bytes < spared) continue;
    std::string& oldest = oldest_use_[payer];
    bool has_rows = false;
    auto scanned =
        watch(database_->scan(use_rows(payer), oldest, [&](std::string_view first, std::string_view value) {
          has_rows = true;
          if (row.empty() || first.substr(time_at) < std::string_view(row).substr(time_at)) {
            row = first;
            size = decode_record<uint64_t>(value).value_or(0);
          }
          return false;
        }));
    if (!scanned) return scanned;
    // Totals with no entries behind them can only come from damage.
    Batch nothing;
    if (!has_rows) return commit(nothing, payer, {}, totals);
  }
  const auto removed = remove_entry(key_in_row(row).value_or(Digest()));
  if (!removed) return removed.error();
  Batch batch;
  batch.erase(Table::index, row);
  if (auto written = removed->entries == 0 ? commit(batch, payer_in_row(row), {}, {1, size})
                                           : watch(database_->write(batch));
      !written)
    return written;
  oldest_use_[payer_in_row(row)] = row;
  const std::lock_guard lock(state_mutex_);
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
      for (ListUse& use : uses)
        use.entries -= use.list == info->probe_list &&
                               std::count(info->owners.begin(), info->owners.end(), use.owner) > 0
                           ? 1
                           : 0;
      std::erase_if(uses, [](const ListUse& use) { return use.entries == 0; });
    };
    if (const auto changed = change_list_uses(*info, drop_use, batch); !changed) return changed.error();
  }
  if (const auto written = commit(batch, *found ? payer_of(**found) : 0, {}, removed); !written)
    return written.error();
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

Result<> Store::commit(Batch& batch, uid_t payer, const Totals& added, const Totals& removed) {
  const Totals before = figures().by_payer[payer];
  const Totals after{before.entries + added.entries - std::min(removed.entries, before.entries),
                     before.bytes + added.bytes - std::min(removed.bytes, before.bytes)};
  after.bytes > 0 ? batch.put(Table::index, totals_row(payer), encode_record(after))
                  : batch.erase(Table::index, totals_row(payer));
  if (auto written = watch(database_->write(batch)); !written) return written;
  const std::lock_guard lock(state_mutex_);
  figures_.totals.entries += after.entries - before.entries;
  figures_.totals.bytes += after.bytes - before.bytes;
  figures_.by_payer[payer] = after;
  if (after.bytes == 0) figures_.by_payer.erase(payer);
  return {};
}

void Store::index_use(const Digest& key, const EntryInfo& info, Batch& batch) {
  std::string row = use_row(info, key);
  std::string& oldest = oldest_use_[payer_of(info)];
  oldest = std::min(oldest, row);

  batch.put(Table::index, info_row(key), encode_record(info));
  batch.put(Table::index, std::move(row), encode_record(info.size));
}

}  // namespace kcache::core
