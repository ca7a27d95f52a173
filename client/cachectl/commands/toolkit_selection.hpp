#pragma once

#include "client/cachectl/commands/commands.hpp"

namespace kcache::core {

// Returns the toolkits that `which` names. The first digits of a digest name one toolkit. A folder may name
// several, because it can hold both NVRTC and nvJitLink.
Result<std::vector<v1::StatusResponse::Toolkit>> select_toolkits(const v1::StatusResponse& status,
                                                                 const std::string& which);

}  // namespace kcache::core
