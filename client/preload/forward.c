#include "client/preload/forward.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef intptr_t (*Interceptor)(const char* name, void* real, const uintptr_t* arguments);
typedef void (*Notice)(const char* name, uintptr_t first_argument);

static const char library_name[] = "libkcache.so.1";

static _Atomic Lookup next_dlsym;

/* musl has no dlvsym(), and the name dlsym leads to this library's hook. So this reads musl's own table of
 * symbols. */
static Lookup find_dlsym_of_musl(void) {
  /* One of musl's handles starts with these fields. */
  const struct link_map* musl = dlopen("libc.so", RTLD_LAZY);
  const ElfW(Sym)* symbol = NULL;
  const char* names = NULL;
  /* NOLINTBEGIN(performance-no-int-to-ptr) */
  for (const ElfW(Dyn)* entry = musl->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_SYMTAB) symbol = (const ElfW(Sym)*)(musl->l_addr + entry->d_un.d_ptr);
    if (entry->d_tag == DT_STRTAB) names = (const char*)(musl->l_addr + entry->d_un.d_ptr);
  }
  while (symbol != NULL && names != NULL && strcmp(names + symbol->st_name, "dlsym") != 0) ++symbol;
  return symbol != NULL ? (Lookup)(musl->l_addr + symbol->st_value) : NULL;
  /* NOLINTEND(performance-no-int-to-ptr) */
}

static Lookup find_dlsym(void* scope) {
  /* Other libraries' hooks have no symbol version, so this finds the C library's dlsym(). */
  const Lookup original = is_musl() ? find_dlsym_of_musl() : (Lookup)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
  /* The variable keeps the call from becoming a jump, with which RTLD_NEXT could start from another library.
   */
  void* volatile found = original(scope, "dlsym");
  return (Lookup)found;
}

Lookup real_dlsym(void) {
  if (next_dlsym == NULL) next_dlsym = find_dlsym(RTLD_NEXT);
  return next_dlsym;
}

void use_global_dlsym(void) {
  next_dlsym = find_dlsym(RTLD_DEFAULT);
}

static intptr_t pass_on(const char* name, void* real, const uintptr_t* arguments) {
  (void)name;
  const uintptr_t* word = arguments;
  return ((intptr_t(*)(PARAMETERS))real)(word[0], word[1], word[2], word[3], word[4], word[5], word[6],
                                         word[7]);
}

/* Opens only the libkcache.so beside this library, because that one is of the same release. $ORIGIN is the
 * fallback: the dynamic linker knows where a relative path led, but it does not follow symbolic links. */
static void* open_library(void) {
  Dl_info self;
  char path[PATH_MAX + sizeof library_name];
  if (dladdr(library_name, &self) == 0 || self.dli_fname[0] != '/' || realpath(self.dli_fname, path) == NULL)
    return dlopen("$ORIGIN/libkcache.so.1", RTLD_NOW | RTLD_LOCAL);
  memcpy(strrchr(path, '/') + 1, library_name, sizeof library_name);
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

void* library_function(const char* name) {
  void* library = open_library();
  void* found = library != NULL ? real_dlsym()(library, name) : NULL;
  /* This clears the error, so that the program does not take it for its own. */
  if (found == NULL) dlerror();
  return found;
}

static Interceptor find_interceptor(void) {
  const Interceptor found = (Interceptor)library_function("kcache_intercept");
  return found != NULL ? found : pass_on;
}

intptr_t forward(const char* name, void* real, const uintptr_t* arguments) {
  static _Atomic Interceptor interceptor;
  if (interceptor == NULL) {
    Interceptor none = NULL;
    atomic_compare_exchange_strong(&interceptor, &none, find_interceptor());
  }
  return interceptor(name, real, arguments);
}

void notice_unknown_call(const char* name, uintptr_t first_argument) {
  const int earlier = errno;
  static _Atomic Notice notice;
  if (notice == NULL) notice = (Notice)library_function("kcache_notice_unknown_call");
  if (notice != NULL) notice(name, first_argument);
  errno = earlier;
}
