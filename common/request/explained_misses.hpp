#pragma once

namespace kcache::core {

// One call of ExplainMisses takes at most this many keys, so that its answer fits into a message.
inline constexpr int max_explained_misses = 2000;

}  // namespace kcache::core
