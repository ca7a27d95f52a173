#pragma once

#include <string>
#include <string_view>

#include "common/result.hpp"

namespace kcache::core {

// gRPC's health checking and reflection. Each takes an encoded request and gives an encoded response.
Result<std::string> check_health(const std::string& request, bool is_serving);
// Both versions of reflection have the same messages.
Result<std::string> reflect(const std::string& request);

}  // namespace kcache::core
