#pragma once

#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/output/report.hpp"

namespace kcache::core {

// Returns a description such as "NVRTC 13.0 (5ac7ced269f3) from /usr/local/cuda/lib64".
std::string toolkit_text(const v1::StatusResponse::Toolkit& toolkit);
// Returns the same without the folder.
std::string toolkit_name(const v1::StatusResponse::Toolkit& toolkit);
Json toolkits_json(const v1::StatusResponse& status);

// Returns the toolkits that `which` names. The first digits of a digest name one toolkit. A folder may name
// several, because it can hold both NVRTC and nvJitLink.
Result<std::vector<v1::StatusResponse::Toolkit>> select_toolkits(const v1::StatusResponse& status,
                                                                 const std::string& which);

}  // namespace kcache::core
