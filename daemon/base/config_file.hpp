#pragma once

#include "daemon/base/settings.hpp"

namespace kcache::core {

// Each key is a setting's name with "_" for "-", or `toolkits` or `bundles`. Relative paths start at the
// file's folder.
Result<> read_config_file(const std::string& path, Settings& settings);

// Returns an error if the settings do not make sense together.
Result<> check_settings(const Settings& settings);

}  // namespace kcache::core
