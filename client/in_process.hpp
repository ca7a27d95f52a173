#pragma once

#include "client/compiled.hpp"
#include "client/own_toolkit.hpp"

namespace kcache::core {

// Compiles or links a valid request here, as a daemon would have, because of `bypass`.
Result<Compiled> compile_in_process(Request request, const Error& bypass);

// Does what NVRTC's --use-bundled-headers does before it compiles. An error is a reason to compile
// in-process.
Result<> install_bundled_headers(const OwnToolkit& toolkit, const std::string& folder);

}  // namespace kcache::core
