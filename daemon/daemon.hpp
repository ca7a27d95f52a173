#pragma once

#include "daemon/command_line.hpp"

namespace kcache::core {

// Serves until it is told to stop. SIGHUP reloads the settings. Call it before any thread is started.
Result<> run_daemon(const CommandLine& command_line, Settings settings);

// Checks the files that the settings name: the toolkits, and the cluster's key and password. It starts
// nothing.
Result<> check_named_files(const Settings& settings);

}  // namespace kcache::core
