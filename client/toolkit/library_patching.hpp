#pragma once

#include "client/toolkit/mapped_library.hpp"

// These functions change which functions a loaded library calls. Any thread may call them, while it keeps the
// library loaded.
namespace kcache::core {

// Replaces a word in the library's data, unless another thread has changed it. Returns whether it did.
bool replace_word(const MappedLibrary& library, uintptr_t address, void* expected, void* value);

// Calls `replacement_for` with the name of each symbol that the library imports, and with the address that it
// has for it now. The library then uses the address that is returned.
void replace_imports(const MappedLibrary& library,
                     const std::function<void*(std::string_view name, void* now)>& replacement_for);

}  // namespace kcache::core
