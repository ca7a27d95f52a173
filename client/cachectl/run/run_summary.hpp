#pragma once

#include "client/cachectl/output/report.hpp"
#include "client/cachectl/run/summary.hpp"

namespace kcache::core {

// The report of "cachectl run --summary" has these two forms. All is printed to standard error, because
// standard output belongs to the command.
Json summary_report(const Summary& summary);
void print_summary(const Summary& summary);

// Warns of each library and folder whose own cache has kept compiles out of a "recording" or a "refresh",
// which `work` names.
void warn_of_hidden_compiles(const std::string& events, const std::string& work);

}  // namespace kcache::core
