/* This file serves programs that open NVRTC, nvJitLink, libNVVM or the driver with dlopen(): dlsym() gives
 * them a thunk in place of the real function. Each real address has its own thunk, so a process may have
 * several toolkits open. */

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "client/preload/attaching.h"
#include "client/preload/forward.h"
#include "client/preload/unseen.h"

enum { slot_count = 512, longest_name = 56 };

typedef struct {
  /* This is set last, so a thread that sees it can read the name. */
  _Atomic(void*) real;
  char name[longest_name];
} Slot;

static Slot slots[slot_count];
static atomic_int slots_taken;

/* clang-format off */
#define EIGHT(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7)
#define SIXTY_FOUR(make, n) \
  EIGHT(make, n##0) EIGHT(make, n##1) EIGHT(make, n##2) EIGHT(make, n##3) \
  EIGHT(make, n##4) EIGHT(make, n##5) EIGHT(make, n##6) EIGHT(make, n##7)
/* The numbers are octal. */
#define EVERY_SLOT(make) \
  SIXTY_FOUR(make, 00) SIXTY_FOUR(make, 01) SIXTY_FOUR(make, 02) SIXTY_FOUR(make, 03) \
  SIXTY_FOUR(make, 04) SIXTY_FOUR(make, 05) SIXTY_FOUR(make, 06) SIXTY_FOUR(make, 07)

#define THUNK(n) static intptr_t thunk_##n(PARAMETERS) { return forward(slots[n].name, slots[n].real, ARGUMENTS); }
EVERY_SLOT(THUNK)

/* This is a switch because a table of addresses would have to be relocated in every process. */
#define CASE(n) case n: return (void*)thunk_##n;
static void* thunk_at(int slot) {
  switch (slot) {
    EVERY_SLOT(CASE)
    default: return NULL;
  }
}
/* clang-format on */

static void* thunk_for(const char* name, void* real) {
  for (int slot = 0; slot < slots_taken && slot < slot_count; ++slot) {
    if (slots[slot].real == real && strcmp(slots[slot].name, name) == 0) return thunk_at(slot);
  }
  const int slot = slots_taken < slot_count ? slots_taken++ : slot_count;
  if (slot >= slot_count) return real;
  strncpy(slots[slot].name, name, longest_name - 1);
  slots[slot].real = real;
  return thunk_at(slot);
}

static bool has_prefix(const char* name, const char* prefix) {
  const size_t length = strlen(prefix);
  return strncmp(name, prefix, length) == 0 && name[length] >= 'A' && name[length] <= 'Z';
}

/* A function that takes no handle gets no thunk, because programs find their toolkit's folder from its
 * address. */
static bool takes_no_handle(const char* name) {
  return strstr(name, "Version") != NULL || strstr(name, "ErrorString") != NULL ||
         strstr(name, "SupportedArchs") != NULL;
}

/* "cachectl run --ptx" sets the variable. */
static bool is_wanted_driver_function(const char* name) {
  static const char* const functions[] = {"cuGetProcAddress", "cuGetProcAddress_v2", "cuLibraryLoadData",
                                          "cuModuleLoadData", "cuModuleLoadDataEx"};
  for (size_t index = 0; index < sizeof functions / sizeof *functions; ++index) {
    if (strcmp(name, functions[index]) != 0) continue;
    const char* chosen = secure_getenv("KCACHE_PTX");
    return chosen != NULL && strcmp(chosen, "1") == 0;
  }
  return false;
}

static bool is_of_the_toolkit(const char* name) {
  if (name[0] == 'c') return is_wanted_driver_function(name);
  const char* bare = name[0] == '_' && name[1] == '_' ? name + 2 : name;
  return bare[0] == 'n' &&
         (has_prefix(bare, "nvrtc") || has_prefix(bare, "nvJitLink") || has_prefix(bare, "nvvm")) &&
         strlen(name) < longest_name;
}

/* RTLD_DEFAULT also covers the caller's own dependencies, which need not be global, so those are searched
 * too. */
__attribute__((noinline)) static void* find_thunk(void* handle, const char* name, const void* caller) {
  void* real = real_dlsym()(handle, name);
  Dl_info place;
  if (real == NULL && handle == RTLD_DEFAULT && dladdr(caller, &place) != 0) {
    void* library = dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) real = real_dlsym()(library, name);
  }
  return real == NULL || takes_no_handle(name) ? real : thunk_for(name, real);
}

/* In both of these functions, the last call must be compiled as a jump, because the C library resolves
 * RTLD_NEXT relative to its caller. */
__attribute__((visibility("default"))) void* dlsym(void* handle, const char* name) {
  if (handle != RTLD_NEXT && is_of_the_toolkit(name)) {
    void* thunk = find_thunk(handle, name, __builtin_return_address(0));
    if (thunk != NULL) return thunk;
  }
  return real_dlsym()(handle, name);
}

/* libkcache.so calls this for each function that the driver's cuGetProcAddress() has found. */
__attribute__((visibility("default"))) void* kcache_preload_driver_function(const char* name, void* real) {
  return is_wanted_driver_function(name) ? thunk_for(name, real) : real;
}

static void (*_Atomic call_before_lookup)(void);

static void* attached_dlsym(void* handle, const char* name) {
  call_before_lookup();
  if (handle != RTLD_NEXT && is_of_the_toolkit(name)) {
    void* thunk = find_thunk(handle, name, __builtin_return_address(0));
    if (thunk != NULL) return thunk;
  }
  return real_dlsym()(handle, name);
}

static void* replacement_for(const char* name, void* real) {
  return is_of_the_toolkit(name) && !takes_no_handle(name) ? thunk_for(name, real) : real;
}

__attribute__((visibility("default"))) const struct PreloadHooks* kcache_preload_attach(
    void (*before_lookup)(void)) {
  static struct PreloadHooks hooks;
  use_global_dlsym();
  call_before_lookup = before_lookup;
  hooks = (struct PreloadHooks){attached_dlsym, noticing_ctime, replacement_for};
  return &hooks;
}
