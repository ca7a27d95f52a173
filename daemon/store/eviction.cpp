#include "daemon/store/eviction.hpp"

#include <algorithm>

namespace kcache::core {
namespace {

// Sums up the users of a store, or the accounts of a user.
struct Usage {
  void add(uint64_t size) {
    ++count;
    bytes += size;
    largest = std::max(largest, size);
  }
  uint64_t spared_below(uint64_t room) const { return std::min(room / (2 * count), largest); }

  uint64_t count = 0;
  uint64_t bytes = 0;
  uint64_t largest = 0;
};

}  // namespace

std::vector<Account> accounts_to_evict_from(const std::map<Account, Totals>& accounts, uint64_t max_size) {
  std::map<uid_t, Usage> by_user;
  for (const auto& [account, totals] : accounts) by_user[account.user].add(totals.bytes);
  Usage users;
  for (const auto& [user, own] : by_user) users.add(own.bytes);

  std::vector<Account> chosen;
  for (const auto& [account, totals] : accounts) {
    const Usage& own = by_user[account.user];
    if (own.bytes >= users.spared_below(max_size) && totals.bytes >= own.spared_below(own.bytes))
      chosen.push_back(account);
  }
  return chosen;
}

}  // namespace kcache::core
