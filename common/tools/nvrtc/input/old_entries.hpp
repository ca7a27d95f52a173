#pragma once

#include "common/tools/tool.hpp"

namespace kcache::core {

// Implements Tool::may_be_faulty() for NVRTC. Releases before 0.3.0 left stand-ins in outputs that cannot be
// searched. Release 0.1.0 did not notice a __TIME__ or a __DATE__ that was made by token pasting.
bool old_entry_may_be_faulty(const Request& request, const CompileOutput& output, HiddenFiles hidden);

}  // namespace kcache::core
