#pragma once

#include "daemon/admin/nearest_entries.hpp"
#include "daemon/cluster/families.hpp"

namespace kcache::core {

// Offers the entries in the cluster that belong to the subjects' families, and marks each subject whose
// families have not all been read. Call it after all other offers, as it then fetches what the nearest need.
//
// They are the families of `caller`, or of a subject's first owner if the caller is none of its owners.
void offer_cluster_relatives(Families& families, uid_t caller, NearestEntries& nearest);

}  // namespace kcache::core
