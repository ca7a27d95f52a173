#pragma once

#include "common/request/keys.hpp"
#include "common/tools/tool.hpp"

namespace kcache::core {

// Returns a key that covers the content of a toolkit's libraries, in the order in which find_toolkit() lists
// them, and the names by which the first asks for the others.
Digest toolkit_key(const Tool& tool, const std::vector<ToolkitFile>& libraries);

// Returns a key that covers everything that the compiler is told. `driver` must come from canonical_driver().
Digest request_key(const Request& request, const CompilePlan& plan, const Digest& toolkit,
                   std::string_view driver);

}  // namespace kcache::core
