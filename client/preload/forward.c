#include "client/preload/forward.h"

#include <limits.h>
#include <stdatomic.h>
#include <stddef.h>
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

/* Only the one beside this library, which is of the same release. */
static Interceptor find_interceptor(void) {
  Dl_info self;
  char path[PATH_MAX];
  const char* slash = dladdr(library_name, &self) != 0 ? strrchr(self.dli_fname, '/') : NULL;
  const size_t folder = slash != NULL ? (size_t)(slash - self.dli_fname) + 1 : 0;
  if (folder + sizeof library_name > sizeof path) return pass_on;
  for (size_t at = 0; at < folder + sizeof library_name; ++at)
    path[at] = at < folder ? self.dli_fname[at] : library_name[at - folder];
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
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
