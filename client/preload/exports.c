/* This file serves programs that are linked to NVRTC, nvJitLink or libNVVM. It exports every function that
 * kcache serves, under the symbol version that the program asks for. These are not the default versions, so
 * dlsym() does not see them, and a program that looks for a toolkit does not find one here. */

#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "client/preload/forward.h"
#include "client/preload/functions.h"

/* An export returns this if the real function is missing. The value is an error code in each API. */
enum { no_such_function = 11 };

enum { max_call_sites = 256 };

/* Remembers the real function for one call site in a plug-in, because each plug-in may have its own
 * toolkit. */
typedef struct {
  /* This is set last, so a thread that sees it can read the other fields. */
  _Atomic(void*) real;
  const void* caller;
  const void* function;
} CallSite;

static CallSite call_sites[max_call_sites];
static atomic_int call_sites_taken;

/* Not every release of libNVVM gives its functions a version. */
static void* find_in(void* handle, const char* name, const char* version) {
  return strstr(name, "nvvm") != NULL ? real_dlsym()(handle, name) : dlvsym(handle, name, version);
}

/* Looks for the function in a loaded library and its dependencies. Opening the library also keeps it
 * loaded. */
static void* find_below(const char* library, const char* name, const char* version) {
  void* handle = library != NULL ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  /* The main program's handle would lead back to this library. */
  return handle != NULL && handle != dlopen(NULL, RTLD_LAZY) ? find_in(handle, name, version) : NULL;
}

typedef struct {
  const char* soname;
  const char* path;
} Search;

/* Matches a loaded library that auditwheel has renamed, as from "libnvrtc.so.13" to
 * "libnvrtc-1a2b3c4d.so.13". */
static int match_renamed(struct dl_phdr_info* library, size_t size, void* data) {
  (void)size;
  Search* search = data;
  const char* file = strrchr(library->dlpi_name, '/');
  const size_t stem = strcspn(search->soname, ".");
  const bool matches = file != NULL && strncmp(file + 1, search->soname, stem) == 0 &&
                       strstr(file, search->soname + stem) != NULL && strstr(file, "builtins") == NULL;
  if (matches) search->path = library->dlpi_name;
  return matches;
}

/* Finds the function in a library that is a dependency of a plug-in, and therefore not global. After a
 * tail call, `caller` is not in the plug-in, so any library with the right name is accepted. The symbol
 * version of each function is the library's usual soname. */
static void* find_for_caller(const char* name, const char* soname, const void* caller) {
  Dl_info place;
  void* real = dladdr(caller, &place) != 0 ? find_below(place.dli_fname, name, soname) : NULL;
  if (real == NULL) real = find_below(soname, name, soname);
  Search search = {soname, NULL};
  if (real == NULL && dl_iterate_phdr(match_renamed, &search) != 0)
    real = find_below(search.path, name, soname);
  /* This clears the error of the failed lookups, so that the program does not take it for its own. */
  dlerror();
  return real;
}

/* Returns the real function, or null. `global` is the export's own variable, which keeps the function if
 * all callers get the same one. */
static void* find_real(_Atomic(void*)* global, const char* name, const char* soname, const void* caller) {
  if (*global != NULL) return *global;
  for (int index = 0; index < call_sites_taken && index < max_call_sites; ++index) {
    const CallSite* site = &call_sites[index];
    if (site->real != NULL && site->caller == caller && site->function == global) return site->real;
  }
  *global = find_in(RTLD_NEXT, name, soname);
  if (*global != NULL) return *global;
  void* real = find_for_caller(name, soname, caller);
  const int index = real != NULL && call_sites_taken < max_call_sites ? call_sites_taken++ : max_call_sites;
  if (index < max_call_sites) {
    call_sites[index].caller = caller;
    call_sites[index].function = global;
    call_sites[index].real = real;
  }
  return real;
}

static intptr_t forward_export(_Atomic(void*)* global, const char* name, const char* soname,
                               const void* caller, const uintptr_t* arguments) {
  void* real = find_real(global, name, soname, caller);
  return real != NULL ? forward(name, real, arguments) : no_such_function;
}

/* clang-format off */
#define EXPORT(name, library, major) \
  __attribute__((visibility("default"))) intptr_t export_##name##_##major(PARAMETERS) { \
    static _Atomic(void*) global; \
    return forward_export(&global, #name, library ".so." #major, __builtin_return_address(0), ARGUMENTS); \
  } \
  __asm__(".symver export_" #name "_" #major ", " #name "@" library ".so." #major);

#define NVRTC(function) EXPORT(nvrtc##function, "libnvrtc", 12) EXPORT(nvrtc##function, "libnvrtc", 13)

/* Each release of nvJitLink's header calls the functions by names that include its version. */
#define MINOR(function, major, minor) EXPORT(__nvJitLink##function##_##major##_##minor, "libnvJitLink", major)
#define MAJOR(function, major) \
  EXPORT(nvJitLink##function, "libnvJitLink", major) \
  MINOR(function, major, 0) MINOR(function, major, 1) MINOR(function, major, 2) MINOR(function, major, 3) \
  MINOR(function, major, 4) MINOR(function, major, 5) MINOR(function, major, 6) MINOR(function, major, 7) \
  MINOR(function, major, 8) MINOR(function, major, 9)
#define NVJITLINK(function) MAJOR(function, 12) MAJOR(function, 13)

/* The second name serves references that have no version. */
#define NVVM(function) \
  EXPORT(nvvm##function, "libnvvm", 4) \
  __asm__(".symver export_nvvm" #function "_4, nvvm" #function "@KCACHE_PRELOAD");

NVRTC_FUNCTIONS(NVRTC) NVJITLINK_FUNCTIONS(NVJITLINK) NVVM_FUNCTIONS(NVVM)
    /* clang-format on */
