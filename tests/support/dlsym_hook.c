/* Hooks dlsym() as the libraries that share a GPU between containers do. It answers for one name itself, and
 * takes all others straight to the C library. */

#include <dlfcn.h>
#include <string.h>

static int hooked_function(void) {
  return 42;
}

void* dlsym(void* handle, const char* name) {
  if (strcmp(name, "hooked_function") == 0) return (void*)hooked_function;
  void* (*original)(void*, const char*) =
      (void* (*)(void*, const char*))dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  return original(handle, name);
}
