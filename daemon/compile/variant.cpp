#include "daemon/compile/variant.hpp"

#include <algorithm>
#include <set>

namespace kcache::core {

void Variant::note_all(const Variant& other) {
  for (const auto& [where, what] : other.seen_) note(where, what);
}

bool Variant::differs_from(const Variant& other) const {
  return std::ranges::any_of(seen_, [&](const auto& own) {
    const auto found = other.seen_.find(own.first);
    return found != other.seen_.end() && found->second != own.second;
  });
}

Digest Variant::reservation_key(const Digest& request) const {
  if (seen_.empty()) return request;
  std::set<std::string_view> sorted;
  for (const auto& [where, what] : seen_) sorted.insert(what.view());
  Hasher hasher;
  hasher.field("request", request);
  for (const std::string_view what : sorted) hasher.field("files", what);
  return hasher.finish();
}

}  // namespace kcache::core
