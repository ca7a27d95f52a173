#pragma once

#include <string>
#include <string_view>

namespace kcache::core {

// The directives at the start of a source, up to its last #include there or the #endif that closes
// it: what a precompiled header can stand for. Comments and blank lines are left out where they can be, so
// that kernels which differ only in those share one. Empty if there is none, or if it is in doubt.
std::string source_prefix(std::string_view source);

}  // namespace kcache::core
