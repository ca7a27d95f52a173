#pragma once

#include <algorithm>
#include <set>
#include <unordered_map>

#include "common/base/digest.hpp"

namespace kcache::core {

// Holds what a request that has missed has shown of its files so far. Requests with one key often have
// different headers, and then gain nothing by waiting for each other.
class Variant {
 public:
  // `where` names a path or a list of paths, and `what` all that the client has there.
  void note(const Digest& where, const Digest& what) { seen_[where] = what; }

  void note_all(const Variant& other) {
    for (const auto& [where, what] : other.seen_) note(where, what);
  }

  // Returns whether the two are known to have different files.
  bool differs_from(const Variant& other) const {
    return std::ranges::any_of(seen_, [&](const auto& own) {
      const auto found = other.seen_.find(own.first);
      return found != other.seen_.end() && found->second != own.second;
    });
  }

  // Returns the key under which nodes take turns. Only equal variants of a request share it.
  Digest reservation_key(const Digest& request) const {
    if (seen_.empty()) return request;
    std::set<std::string_view> sorted;
    for (const auto& [where, what] : seen_) sorted.insert(what.view());
    Hasher hasher;
    hasher.field("request", request);
    for (const std::string_view what : sorted) hasher.field("files", what);
    return hasher.finish();
  }

 private:
  std::unordered_map<Digest, Digest, DigestHash> seen_;
};

}  // namespace kcache::core
