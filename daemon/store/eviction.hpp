#pragma once

#include <map>
#include <vector>

#include "daemon/store/records.hpp"

namespace kcache::core {

// Returns the accounts that may lose an entry when a store of this size is full.
//
// A user who has less than half of an equal share of the store keeps every entry, unless nobody has more. The
// same rule then divides a user's bytes among their accounts. So making up scopes gains nothing against other
// users, and one scope cannot push out all that another has under the same uid.
std::vector<Account> accounts_to_evict_from(const std::map<Account, Totals>& accounts, uint64_t max_size);

}  // namespace kcache::core
