/* "cachectl run --ptx" also preloads this library, for programs that are linked to the driver. Each export
 * looks up the driver's function with dlsym(), and so gets the thunk that lookups.c gives to any program. As
 * in exports.c, the versions are not the default ones, so dlsym() does not see the exports themselves. */

#include <stddef.h>

#include "client/preload/forward.h"

#pragma weak dlsym
__asm__(".symver dlsym, dlsym@" OLDEST_GLIBC);

typedef intptr_t (*Function)(PARAMETERS);

/* This is CUDA_ERROR_NOT_FOUND. */
enum { not_found = 500 };

static Function find_in_driver(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  /* Another library that hooks the driver may come before it. */
  void* next = dlsym(RTLD_NEXT, name);
  Dl_info place;
  void* owner =
      next != NULL && dladdr(next, &place) != 0 ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : driver;
  return owner != NULL ? (Function)dlsym(owner, name) : NULL;
}

/* clang-format off */
#define EXPORT(name) \
  __attribute__((visibility("default"))) intptr_t export_##name(PARAMETERS) { \
    static _Atomic Function function; \
    if (function == NULL) function = find_in_driver(#name); \
    return function != NULL ? function(a, b, c, d, e, f, g, h) : not_found; \
  } \
  __asm__(".symver export_" #name ", " #name "@KCACHE_PTX");

EXPORT(cuGetProcAddress) EXPORT(cuGetProcAddress_v2) EXPORT(cuLibraryLoadData) EXPORT(cuModuleLoadData)
EXPORT(cuModuleLoadDataEx)
    /* clang-format on */
