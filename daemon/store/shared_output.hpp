#pragma once

#include <memory>

#include "common/request/compile_output.hpp"

namespace kcache::core {

// Returns the output for any number of owners. A large one is freed on a thread of its own, because its last
// owner is often the event loop, and freeing 200 MB would hold that up for 30 ms.
std::shared_ptr<const CompileOutput> share_output(CompileOutput output);

}  // namespace kcache::core
