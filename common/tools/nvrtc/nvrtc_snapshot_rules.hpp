#pragma once

#include "common/tools/snapshot_rules.hpp"

namespace kcache::core {

// Returns the rules by which NVRTC's requests share snapshots.
const SnapshotRules& nvrtc_snapshot_rules();

}  // namespace kcache::core
