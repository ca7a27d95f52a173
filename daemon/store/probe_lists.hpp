#pragma once

#include "daemon/store/database.hpp"
#include "daemon/store/tier.hpp"

namespace kcache::core {

// These functions keep the "r" and "l" rows of records.hpp, which say what the compiles of a request have
// probed. A header that includes other files in each of its versions gives a request many lists.

inline constexpr size_t max_lists_per_user = 512;

std::optional<PathList> read_probe_list(Database& database, const Digest& request, const Digest& list);
// Returns the request's lists. A user's older ones are left out once the newer ones have 64 MiB.
Result<ProbeLists> read_probe_lists(Database& database, const Digest& request);

// Adds to the batch that `owner` has made this entry. It drops their oldest list if they have too many.
Result<> add_list_use(Database& database, const Entry& entry, uid_t owner, bool is_new_entry, Batch& batch);

// Adds to the batch that the entry is gone. Its list is erased with the last entry that has it.
Result<> drop_list_use(Database& database, const EntryInfo& info, Batch& batch);

}  // namespace kcache::core
