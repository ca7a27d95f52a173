#pragma once

#include <string>

namespace kcache::core {

// `events` is the content of the run's file of events. Both functions print to standard error, because
// standard output belongs to the command.

// Prints the report of "cachectl run --summary".
void print_run_summary(const std::string& events, bool json);

// Warns of each library and folder whose own cache has kept compiles out of a "recording" or a "refresh",
// which `work` names.
void warn_of_hidden_compiles(const std::string& events, const std::string& work);

}  // namespace kcache::core
