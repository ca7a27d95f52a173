#pragma once

#include "common/tools/nvrtc/nvrtc_input.hpp"

namespace kcache::core {

// Adds in-memory headers such as <cstdint>, each of which includes its counterpart in libcu++ and makes its
// names those of the namespace std. A header that the input has already is left as it is.
void add_standard_headers(NvrtcInput& input);

}  // namespace kcache::core
