#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/base/result.hpp"
#include "kcache/v1/admin.pb.h"

namespace kcache::core {

// Returns a sentence for each reason why entries of a bundle cannot hit on this machine.
std::vector<std::string> reasons_not_to_hit(const v1::Targets& targets);

// Returns the reasons only if no entry can hit, because a bundle may well be for several kinds of machine.
// `arch` is that of this machine's GPU, if it is known.
std::vector<std::string> reasons_why_nothing_hits(const v1::StatusResponse::Bundle& bundle,
                                                  const std::optional<std::string>& arch);

// Returns what the daemon at `socket` says of the bundle that this process sees at `path`.
Result<v1::StatusResponse::Bundle> served_bundle(const std::string& path, const v1::StatusResponse& status,
                                                 const std::string& socket);
inline constexpr const char* unserved_bundle_advice =
    "Stop a personal daemon with \"cachectl stop\". Any other needs the setting bundles";

// Does nothing unless KCACHE_BUNDLES is set. It then starts the personal daemon if no daemon answers, and
// prints a note for each bundle that is not served, is damaged, or has nothing that can hit here.
void check_named_bundles();

}  // namespace kcache::core
