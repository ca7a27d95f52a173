#pragma once

#include <utility>
#include <variant>

#include "daemon/base/settings.hpp"

namespace kcache::core {

// kcached exits with this status if its arguments or settings are invalid.
inline constexpr int exit_bad_usage = 2;

// The arguments of kcached. main() owns them for the life of the process, so that a reload can apply them
// again.
struct CommandLine {
  // Returns the defaults, overridden by the config file as it is now, and then by the flags.
  Result<Settings> settings() const;

  std::string config;
  // Relative paths start here. The daemon leaves this directory, so that it does not keep a mount busy.
  std::string directory;
  // If this is set, kcached checks the settings and exits.
  bool check = false;
  std::vector<std::string> toolkits;
  std::vector<std::string> bundles;
  std::vector<std::pair<const Setting*, std::string>> flags;
};

// Returns the command line. If it has printed help or a usage error instead, it returns the exit status.
std::variant<CommandLine, int> parse_command_line(int argc, char** argv);

}  // namespace kcache::core
