#pragma once

#include "daemon/toolkits/toolkit.hpp"

namespace kcache::core {

// Snapshots depend on how a compiler works inside, so each toolkit must show that they work. This compiles
// the two requests of its tool's Canary in the plain way, and then through a snapshot. It returns an error
// unless all outputs are equal. It blocks for the time of four small compiles.
Result<> run_canary(const std::shared_ptr<Toolkit>& toolkit, const Settings& settings);

}  // namespace kcache::core
