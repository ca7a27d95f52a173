/* Prints "getenv NAME" to standard error for each variable that NVRTC or nvJitLink reads. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char* spy(const char* name, const void* caller) {
  Dl_info place;
  if (dladdr(caller, &place) != 0 && strstr(place.dli_fname, "/libnv") != NULL)
    dprintf(STDERR_FILENO, "getenv %s\n", name);
  const size_t length = strlen(name);
  for (char** entry = environ; *entry != NULL; ++entry) {
    if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return NULL;
}

char* getenv(const char* name) {
  return spy(name, __builtin_return_address(0));
}

char* secure_getenv(const char* name) {
  return spy(name, __builtin_return_address(0));
}
