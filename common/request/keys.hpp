#pragma once

#include <span>

#include "common/base/digest.hpp"
#include "common/files/probe_outcomes.hpp"

namespace kcache::core {

// Starts a key of some kind, such as "result key". A change to what any key covers needs a new `key_version`
// in keys.cpp. The keys that depend on a tool are in common/tools/tool_keys.hpp.
Hasher begin_key(std::string_view kind);

Digest probe_list_key(const PathList& paths);

// This is the key that users see. It covers the request, and what its compile found at each path that it
// probed.
Digest result_key(const Digest& request, const Digest& probe_list, std::span<const ProbeOutcome> outcomes);

}  // namespace kcache::core
