#pragma once

#include <string>

namespace kcache::core {

// Prints the report of "cachectl run --summary". `events` holds the lines that client/process/run_report.hpp
// describes. The report goes to standard error, because standard output belongs to the command.
void print_run_summary(const std::string& events, bool json);

}  // namespace kcache::core
