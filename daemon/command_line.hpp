#pragma once

#include <utility>
#include <variant>

#include "daemon/settings.hpp"

namespace kcache::core {

struct CommandLine {
  // The defaults, then the config file as it is now, then the flags.
  Result<Settings> settings() const;

  std::string config;
  // Where relative paths start. The daemon does not stay there, so as not to keep a mount busy.
  std::string directory;
  // Only check the settings.
  bool check = false;
  std::vector<std::string> toolkits;
  std::vector<std::pair<const Setting*, std::string>> flags;
};

// Or the status to exit with, after help or a usage error has been printed.
std::variant<CommandLine, int> parse_command_line(int argc, char** argv);

}  // namespace kcache::core
