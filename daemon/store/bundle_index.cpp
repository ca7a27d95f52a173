#include "daemon/store/bundle_index.hpp"

#include <algorithm>

namespace kcache::core {
namespace {

constexpr size_t max_counted_names = 64;

void count_name(std::string_view name, std::vector<NamedCount>& counts) {
  constexpr size_t max_name_bytes = 64;
  name = name.substr(0, max_name_bytes);
  auto known = std::ranges::find(counts, name, &NamedCount::name);
  if (known == counts.end() && counts.size() + 1 >= max_counted_names) {
    name = "";
    known = std::ranges::find(counts, name, &NamedCount::name);
  }
  if (known == counts.end()) known = counts.insert(known, {std::string(name)});
  ++known->count;
}

}  // namespace

void BundleTargets::add(const EntryInfo& info) {
  if (info.is_supplied()) return count_name(info.scope.view(), scopes);
  count_name(info.driver, drivers);
  count_name(info.arch, archs);
}

void BundleIndex::add(const Entry& entry, std::string_view bytes, uint64_t offset) {
  rows.push_back(
      {entry.key, entry.info.request, entry.info.probe_list, offset, bytes.size(), content_digest(bytes)});
  targets.add(entry.info);
}

}  // namespace kcache::core
