#pragma once

#include <string>

namespace kcache::core {

// Prints what "cachectl run --summary" says, from the lines that client/run_report.hpp describes. It goes to
// standard error, as standard output is the command's.
void print_run_summary(const std::string& events, bool json);

}  // namespace kcache::core
