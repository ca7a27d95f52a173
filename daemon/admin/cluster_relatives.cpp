#include "daemon/admin/cluster_relatives.hpp"

#include <algorithm>

#include "common/request/build_request.hpp"

namespace kcache::core {
namespace {

uid_t user_of(const EntryInfo& info, uid_t caller) {
  return info.owners.empty() || std::ranges::count(info.owners, caller) > 0 ? caller : info.owners.front();
}

Families::Keys families_of(const NearestEntries::Subject& subject, uid_t caller) {
  const EntryInfo& info = subject.entry.info;
  const uid_t user = user_of(info, caller);
  // A result that was supplied without a secret never leaves its node.
  if (info.is_supplied() && info.scope == scope_of_user(user)) return {};
  return Families::keys_of(info, subject.kernels, user);
}

// Collects keys in the order in which they first come.
struct WantedKeys {
  void add(const Digest& key) {
    if (seen.insert(key).second) keys.push_back(key);
  }

  Families::Keys keys;
  std::unordered_set<Digest, DigestHash> seen;
};

Digest key_of_details(const Digest& key, const EntryInfo& info) {
  return Families::key_of_details(key, info.owners.empty() ? 0 : info.owners.front());
}

}  // namespace

void offer_cluster_relatives(Families& families, uid_t caller, NearestEntries& nearest) {
  WantedKeys wanted;
  for (const auto& subject : nearest.subjects()) {
    for (const Digest& key : families_of(subject, caller)) wanted.add(key);
  }
  const auto found = families.read_families(wanted.keys);

  const auto details = std::make_shared<Families::ByKey<std::string>>();
  const NearestEntries::Load load = [details](Entry& entry) {
    return Families::decode_details((*details)[key_of_details(entry.key, entry.info)], entry);
  };
  for (const auto& [key, family] : found) {
    for (const Families::Member& member : family) {
      if (!details->try_emplace(key_of_details(member.key, member.info), member.details).second) continue;
      nearest.offer(
          member.key, member.info, [&] { return std::vector{member.kernel}; }, load);
    }
  }

  WantedKeys lacking;
  for (auto& subject : nearest.subjects()) {
    for (const Digest& key : families_of(subject, caller)) {
      if (!found.contains(key)) subject.is_search_cut_short = true;
    }
    if (!subject.nearest) continue;
    const auto held = details->find(key_of_details(subject.nearest->entry.key, subject.nearest->entry.info));
    if (held != details->end() && held->second.empty()) lacking.add(held->first);
  }
  for (auto& [key, bytes] : families.read_details(lacking.keys)) (*details)[key] = std::move(bytes);
}

}  // namespace kcache::core
