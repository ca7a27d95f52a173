#pragma once

#include <variant>

#include "daemon/settings.hpp"

namespace kcache::core {

// The settings, or the status to exit with after help or a usage error has been printed.
std::variant<Settings, int> parse_command_line(int argc, char** argv);

}  // namespace kcache::core
