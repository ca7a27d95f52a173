#include "daemon/admin/nearest_entries.hpp"

#include <map>

#include "common/base/text.hpp"
#include "daemon/compile/provenance.hpp"

namespace kcache::core {
namespace {

// Counts the parts of a key that only one of two supplied entries has, or has with that content.
int parts_apart(const std::vector<Fingerprint>& own, const std::vector<Fingerprint>& other) {
  std::map<std::string_view, uint64_t> own_values;
  for (const auto& [name, value] : own) own_values[name] = value;
  auto count = static_cast<int>(own_values.size());
  for (const auto& [name, value] : other) {
    const auto known = own_values.find(name);
    if (known == own_values.end()) {
      ++count;
    } else if (known->second == value) {
      --count;
    }
  }
  return count;
}

}  // namespace

void NearestEntries::add_subject(Entry entry, const std::vector<std::string>& kernels, bool takes_later) {
  const size_t index = subjects_.size();
  const EntryInfo& info = entry.info;
  own_keys_.insert(entry.key);
  by_source_[std::string(info.source.view())].push_back(index);
  if (!info.is_supplied()) {
    for (const std::string& kernel : kernels) by_kernel_[kernel].push_back(index);
    if (kernels.empty() || !has_made_up_name(info)) by_name_[file_name(info.name)].push_back(index);
  }
  subjects_.push_back({std::move(entry), kernels});
  searches_.push_back({takes_later});
}

// A link has the kernels of its inputs, but it is no other version of one.
bool NearestEntries::are_of_other_tools(const EntryInfo& one, const EntryInfo& other) const {
  if (one.toolkit == other.toolkit) return false;
  const std::string tools[] = {tool_of_(one), tool_of_(other)};
  return !tools[0].empty() && !tools[1].empty() && tools[0] != tools[1];
}

void NearestEntries::offer(const Digest& key, const EntryInfo& info,
                           const std::function<std::vector<std::string>()>& kernels, const Load& load) {
  if (own_keys_.contains(key)) return;
  std::optional<Entry> loaded;
  const auto compare = [&](const Index& index, const std::string& shared, Relation relation) {
    const auto related = index.find(shared);
    if (related == index.end()) return;
    for (const size_t at : related->second) {
      Subject& subject = subjects_[at];
      Search& search = searches_[at];
      const bool is_later = info.created_ns > subject.entry.info.created_ns;
      if (is_later && !search.takes_later) continue;
      if (are_of_other_tools(subject.entry.info, info)) continue;
      int apart = distance(subject.entry.info, info);
      if (const auto& parts = subject.entry.provenance.contents; info.is_supplied() && !parts.empty()) {
        if (!loaded) load(loaded.emplace(Entry{key, info, {}, {}, {}}));
        apart += parts_apart(parts, loaded->provenance.contents);
      }
      const Rank rank(is_later, relation, apart, ~info.created_ns);
      if (subject.nearest && rank >= search.best) continue;
      subject.nearest = {{key, info, {}, {}, {}}, load};
      search.best = rank;
    }
  };
  compare(by_source_, std::string(info.source.view()), Relation::same_source);
  if (info.is_supplied()) return;
  if (!by_kernel_.empty()) {
    for (const std::string& kernel : kernels()) compare(by_kernel_, kernel, Relation::same_kernel);
  }
  compare(by_name_, file_name(info.name), Relation::same_name);
}

}  // namespace kcache::core
