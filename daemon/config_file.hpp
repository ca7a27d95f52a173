#pragma once

#include "daemon/settings.hpp"

namespace kcache::core {

// Each key is a setting's name with "_" for "-", or `toolkits`. Relative paths start at the file's folder.
Result<> read_config_file(const std::string& path, Settings& settings);

// Whether the settings make sense together.
Result<> check_settings(const Settings& settings);

}  // namespace kcache::core
