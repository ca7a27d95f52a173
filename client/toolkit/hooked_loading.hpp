#pragma once

#include <string>

namespace kcache::core {

// Loads a library for good, and calls `before_constructors` when it has been linked but none of its code has
// run. The function must not throw or load a library. If the library cannot be loaded in this way, as without
// /proc, nothing happens. The caller's own dlopen() is what reports an error.
void load_with_hook(const std::string& library, void (*before_constructors)());

}  // namespace kcache::core
