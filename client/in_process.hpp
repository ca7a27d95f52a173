#pragma once

#include "client/compiled.hpp"
#include "client/own_toolkit.hpp"

namespace kcache::core {

// Compiles or links a valid request here, as a daemon would have, because of `bypass`.
Result<Compiled> compile_in_process(Request request, const Error& bypass);

}  // namespace kcache::core
