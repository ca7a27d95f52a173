#pragma once

// Rebinding puts a running process under the preload library, which it has started without. The library's
// hooks are written over the references that other libraries have to dlsym(), NVRTC and nvJitLink.
//
// A library that is loaded later is rebound at the next dlsym(), which comes before its code runs, apart from
// its constructors. dlopen() is not hooked, because its search for a file depends on who calls it.
namespace kcache::core {

// Returns whether kcache_attach() has rebound this process. Any thread may call it.
bool is_attached();

}  // namespace kcache::core
