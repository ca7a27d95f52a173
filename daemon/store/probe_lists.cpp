#include "daemon/store/probe_lists.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "common/base/units.hpp"
#include "common/request/keys.hpp"

namespace kcache::core {
namespace {

constexpr uint64_t max_read_bytes_per_user = 64 * mebibyte;

Result<std::vector<ListUse>> read_uses(Database& database, const Digest& request) {
  auto uses = read_record<std::vector<ListUse>>(database, row_of(request_prefix, request));
  if (!uses) return uses.error();
  return std::move(*uses).value_or(std::vector<ListUse>());
}

// Applies `change` to the request's list uses, and also erases each list that the change leaves unused.
Result<> change_uses(Database& database, const Digest& request,
                     const std::function<void(std::vector<ListUse>&)>& change, Batch& batch) {
  auto uses = read_uses(database, request);
  if (!uses) return uses.error();
  std::unordered_set<Digest, DigestHash> unused;
  for (const ListUse& use : *uses) unused.insert(use.list);
  change(*uses);
  for (const ListUse& use : *uses) unused.erase(use.list);
  for (const Digest& list : unused)
    batch.erase(Table::index, row_of(list_prefix, request).append(list.view()));
  if (uses->empty()) {
    batch.erase(Table::index, row_of(request_prefix, request));
  } else {
    batch.put(Table::index, row_of(request_prefix, request), encode_record(*uses));
  }
  return {};
}

}  // namespace

std::optional<PathList> read_probe_list(Database& database, const Digest& request, const Digest& list) {
  auto packed = database.get(Table::index, row_of(list_prefix, request).append(list.view()));
  if (!packed || !*packed) return std::nullopt;
  PathList paths(std::move(**packed));
  if (probe_list_key(paths) != list) return std::nullopt;
  return paths;
}

Result<ProbeLists> read_probe_lists(Database& database, const Digest& request) {
  const auto uses = read_uses(database, request);
  if (!uses) return uses.error();
  ProbeLists lists;
  std::unordered_map<Digest, size_t, DigestHash> places;
  std::map<uid_t, uint64_t> bytes_by_user;
  for (const ListUse& use : *uses) {
    if (!places.contains(use.list)) {
      if (bytes_by_user[use.owner] > max_read_bytes_per_user) continue;
      auto paths = read_probe_list(database, request, use.list);
      if (!paths) continue;
      bytes_by_user[use.owner] += paths->packed().size();
      places[use.list] = lists.size();
      lists.push_back({use.list, std::move(*paths), {}});
    }
    lists[places[use.list]].owners.push_back(use.owner);
  }
  return lists;
}

Result<> add_list_use(Database& database, const Entry& entry, uid_t owner, bool is_new_entry, Batch& batch) {
  const Digest& list = entry.info.probe_list;
  const auto move_to_front = [&](std::vector<ListUse>& uses) {
    auto use = std::ranges::find_if(
        uses, [&](const ListUse& one) { return one.list == list && one.owner == owner; });
    if (use == uses.end()) use = uses.insert(use, {list, owner, 0});
    if (is_new_entry || use->entries == 0) ++use->entries;
    std::rotate(uses.begin(), use, use + 1);
    size_t uses_by_owner = 0;
    std::erase_if(uses, [&](const ListUse& one) {
      if (one.owner != owner) return false;
      ++uses_by_owner;
      return uses_by_owner > max_lists_per_user;
    });
  };
  if (auto changed = change_uses(database, entry.info.request, move_to_front, batch); !changed)
    return changed;
  batch.put(Table::index, row_of(list_prefix, entry.info.request).append(list.view()), entry.probes.packed());
  return {};
}

Result<> drop_list_use(Database& database, const EntryInfo& info, Batch& batch) {
  const auto drop = [&](std::vector<ListUse>& uses) {
    for (ListUse& use : uses) {
      if (use.list == info.probe_list && std::ranges::count(info.owners, use.owner) > 0) --use.entries;
    }
    std::erase_if(uses, [](const ListUse& use) { return use.entries == 0; });
  };
  return change_uses(database, info.request, drop, batch);
}

}  // namespace kcache::core
