#pragma once

#include "client/compilers/run_outputs.hpp"
#include "common/request/build_request.hpp"

namespace kcache::core {

// Turns the record of a run into the probes of its entry, and sets them in the supply with what is at each.
// An error is a reason not to store the run, such as a file that has changed since the compiler looked at it.
Result<> fill_in_probes(const PreparedCommand& prepared, const FinishedRun& run, const RunOutputs& outputs,
                        Supply& supply);

}  // namespace kcache::core
