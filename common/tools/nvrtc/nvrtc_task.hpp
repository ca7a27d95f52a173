#pragma once

#include "common/tools/nvrtc/nvrtc.hpp"

namespace kcache::core {

// These two carry one compile into a worker. The daemon encodes a source and an input's headers with the
// first, and the worker makes its task from that with the second.
std::string encode_nvrtc_task(const std::string& source, const NvrtcInput& headers);
std::unique_ptr<WorkerTask> make_nvrtc_task(const Nvrtc& nvrtc, const WorkerInput& input);

}  // namespace kcache::core
