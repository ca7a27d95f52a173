#pragma once

#include "client/compilers/commands/prepared_command.hpp"

namespace kcache::core {

// Says why not, if it is known beforehand that watching this run would be in vain, or could make it fail.
Result<> check_watchable(const PreparedCommand& prepared);

}  // namespace kcache::core
