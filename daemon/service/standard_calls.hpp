#pragma once

#include <string>
#include <string_view>

#include "common/base/result.hpp"

namespace kcache::core {

// These functions implement gRPC's standard health checking and reflection services. gRPC has ready-made
// ones, but they would bring threads that take turns with the daemon's event loop, so the daemon serves these
// calls itself. Each function takes an encoded request and returns an encoded response.
Result<std::string> check_health(const std::string& request, bool is_serving);
// This serves both v1 and v1alpha of reflection, which have the same messages.
Result<std::string> reflect(const std::string& request);

// An empty name stands for the whole daemon.
bool is_known_service(const std::string& name);

}  // namespace kcache::core
