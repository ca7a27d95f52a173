#pragma once

#include "common/base/result.hpp"

namespace kcache::core {

// Fits the daemon into its resource limits, before it has threads. It fails if a limit is so low that the
// daemon would abort, or would leave its user's programs no processes. If the daemon runs out of something
// later, its log then names the limits.
Result<> adapt_to_resource_limits();

}  // namespace kcache::core
