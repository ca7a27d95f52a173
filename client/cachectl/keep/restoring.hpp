#pragma once

#include <functional>

#include "client/cachectl/keep/kept_store.hpp"

namespace kcache::core {

// Counts the regular files that have been restored or saved.
struct Moved {
  uint64_t files = 0;
  uint64_t bytes = 0;
};

// Makes the files of the listing that the folder lacks, with their times and modes. It overwrites nothing and
// follows no link. If one cannot be made, it removes the others again, because a framework may trust a part
// of its folder only together with the rest. That does not hold for a file that `was_missed`. Packs that are
// not found are added to `lost`.
Result<Moved> restore_files(const std::string& folder, const Listing& listing,
                            const std::vector<std::string>& excluded, PackSet& lost);

}  // namespace kcache::core
