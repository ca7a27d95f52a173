#pragma once

#include <sys/types.h>

#include <string>
#include <tuple>

#include "common/base/digest.hpp"

namespace kcache::core {

// Entries are counted, and protected from each other's growth, by account. A user has one account for all
// that workers have made, and one for each scope and tool of supplied results.
struct Account {
  // Anyone can make up scopes and tools, so a user has no more accounts than this. Further ones share one.
  static constexpr size_t max_per_user = 64;

  static Account of_supplied(uid_t user, const Digest& scope, const std::string& tool) {
    return {user, std::string(scope.view()) + tool};
  }
  static Account overflow(uid_t user) { return of_supplied(user, Digest(), "(others)"); }

  bool is_supplied() const { return group.size() > Digest::size; }
  // These two are for an account of supplied results.
  Digest scope() const { return Digest::from_bytes(group.substr(0, Digest::size)).value_or(Digest()); }
  std::string tool() const { return group.substr(Digest::size); }

  bool operator==(const Account&) const = default;
  bool operator<(const Account& other) const {
    return std::tie(user, group) < std::tie(other.user, other.group);
  }

  uid_t user = 0;
  // This is the scope followed by the tool, or empty for what workers have made.
  std::string group = {};
};

// Returns whether an ordered map by Account has this one, or may gain it.
template <typename Map>
bool has_room_for(const Account& account, const Map& accounts) {
  if (accounts.contains(account)) return true;
  size_t count = 0;
  for (auto at = accounts.lower_bound({account.user}); at != accounts.end() && at->first.user == account.user;
       ++at)
    ++count;
  return count < Account::max_per_user;
}

}  // namespace kcache::core
