#pragma once

#include <string>
#include <string_view>

namespace kcache::core {

// Returns the part of a source that a precompiled header can replace. That is the directives at its start, up
// to the last #include among them, or up to the #endif that closes it. Comments and blank lines are left out
// where possible, so that kernels which differ only in those share a header.
//
// Returns an empty string if there is no such part, or if it cannot be found with certainty.
std::string source_prefix(std::string_view source);

}  // namespace kcache::core
