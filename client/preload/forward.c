#include "client/preload/forward.h"

#include <limits.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef intptr_t (*Interceptor)(const char* name, void* real, const uintptr_t* arguments);

static const char library_name[] = "libkcache.so.1";

Lookup real_dlsym(void) {
  static _Atomic Lookup found;
  if (found == NULL) found = (Lookup)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
  return found;
}

static intptr_t pass_on(const char* name, void* real, const uintptr_t* arguments) {
  (void)name;
  const uintptr_t* word = arguments;
  return ((intptr_t(*)(PARAMETERS))real)(word[0], word[1], word[2], word[3], word[4], word[5], word[6],
                                         word[7]);
}

/* Only the one beside this library, which is of the same release. The dynamic linker knows where a relative
 * path led, but does not follow links. */
static void* open_library(void) {
  Dl_info self;
  char path[PATH_MAX + sizeof library_name];
  if (dladdr(library_name, &self) == 0 || self.dli_fname[0] != '/' || realpath(self.dli_fname, path) == NULL)
    return dlopen("$ORIGIN/libkcache.so.1", RTLD_NOW | RTLD_LOCAL);
  memcpy(strrchr(path, '/') + 1, library_name, sizeof library_name);
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static Interceptor find_interceptor(void) {
  void* library = open_library();
  const Interceptor found = library != NULL ? (Interceptor)real_dlsym()(library, "kcache_intercept") : NULL;
  if (found != NULL) return found;
  /* The failure is none of the program's. */
  dlerror();
  return pass_on;
}

intptr_t forward(const char* name, void* real, const uintptr_t* arguments) {
  static _Atomic Interceptor interceptor;
  if (interceptor == NULL) {
    Interceptor none = NULL;
    atomic_compare_exchange_strong(&interceptor, &none, find_interceptor());
  }
  return interceptor(name, real, arguments);
}
