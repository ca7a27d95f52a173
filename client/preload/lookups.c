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
#include "client/preload/functions.h"
#include "client/preload/unseen.h"

/* The first slots have thunks for served functions, and the others have trampolines for unknown ones. */
enum { thunk_count = 0700, slot_count = 01000, longest_name = 56 };

typedef struct {
  /* This is set last, so a thread that sees it can read the name. */
  _Atomic(void*) real;
  char name[longest_name];
} Slot;

static Slot slots[slot_count];
static atomic_int next_thunk = 0;
static atomic_int next_trampoline = thunk_count;

/* These parameters are all the registers that can hold an argument. A trampoline keeps them while it tells
 * libkcache.so of the call. Its last call is compiled as a jump, so the arguments on the stack stay where
 * they are. The real function is called as a variadic one, in case it is. */
typedef double Vector __attribute__((vector_size(16)));
/* clang-format off */
#if defined(__x86_64__)
#define INTEGERS(type) type a, type b, type c, type d, type e, type f
#else
#define INTEGERS(type) type a, type b, type c, type d, type e, type f, type g, type h
#endif
#define VECTORS(type) type s, type t, type u, type v, type w, type x, type y, type z
#define TRAMPOLINE(n) \
  static intptr_t thunk_##n(INTEGERS(uintptr_t), VECTORS(Vector)) { \
    notice_unknown_call(slots[n].name, a); \
    return ((intptr_t(*)(uintptr_t, ...))slots[n].real)(INTEGERS(), VECTORS()); \
  }

#define EIGHT(make, n) make(n##0) make(n##1) make(n##2) make(n##3) make(n##4) make(n##5) make(n##6) make(n##7)
#define SIXTY_FOUR(make, n) \
  EIGHT(make, n##0) EIGHT(make, n##1) EIGHT(make, n##2) EIGHT(make, n##3) \
  EIGHT(make, n##4) EIGHT(make, n##5) EIGHT(make, n##6) EIGHT(make, n##7)
/* The numbers are octal. */
#define THUNK_SLOTS(make) \
  SIXTY_FOUR(make, 00) SIXTY_FOUR(make, 01) SIXTY_FOUR(make, 02) SIXTY_FOUR(make, 03) \
  SIXTY_FOUR(make, 04) SIXTY_FOUR(make, 05) SIXTY_FOUR(make, 06)
#define TRAMPOLINE_SLOTS(make) SIXTY_FOUR(make, 07)

#define THUNK(n) static intptr_t thunk_##n(PARAMETERS) { return forward(slots[n].name, slots[n].real, ARGUMENTS); }
THUNK_SLOTS(THUNK)
TRAMPOLINE_SLOTS(TRAMPOLINE)

/* This is a switch because a table of addresses would have to be relocated in every process. */
#define CASE(n) case n: return (void*)thunk_##n;
static void* thunk_at(int slot) {
  switch (slot) {
    THUNK_SLOTS(CASE)
    TRAMPOLINE_SLOTS(CASE)
    default: return NULL;
  }
}
/* clang-format on */

static void* thunk_for(const char* name, enum FunctionKind kind, void* real) {
  if (kind == function_untouched) return real;
  const bool is_served = kind == function_served;
  atomic_int* next = is_served ? &next_thunk : &next_trampoline;
  const int end = is_served ? thunk_count : slot_count;
  for (int slot = is_served ? 0 : thunk_count; slot < *next && slot < end; ++slot) {
    if (slots[slot].real == real && strncmp(slots[slot].name, name, longest_name - 1) == 0)
      return thunk_at(slot);
  }
  const int slot = *next < end ? (*next)++ : end;
  if (slot >= end) return real;
  strncpy(slots[slot].name, name, longest_name - 1);
  slots[slot].real = real;
  return thunk_at(slot);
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

static enum FunctionKind kind_of(const char* name) {
  return name[0] == 'c' && is_wanted_driver_function(name) ? function_served : function_kind(name);
}

static void* replacement_for(const char* name, void* real) {
  return thunk_for(name, kind_of(name), real);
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
  return real != NULL ? replacement_for(name, real) : NULL;
}

/* In both of these functions, the last call must be compiled as a jump, because the C library resolves
 * RTLD_NEXT relative to its caller. */
__attribute__((visibility("default"))) void* dlsym(void* handle, const char* name) {
  if (handle != RTLD_NEXT && kind_of(name) != function_untouched) {
    void* thunk = find_thunk(handle, name, __builtin_return_address(0));
    if (thunk != NULL) return thunk;
  }
  return real_dlsym()(handle, name);
}

/* libkcache.so calls this for each function that the driver's cuGetProcAddress() has found. */
__attribute__((visibility("default"))) void* kcache_preload_driver_function(const char* name, void* real) {
  return is_wanted_driver_function(name) ? thunk_for(name, function_served, real) : real;
}

static void (*_Atomic call_before_lookup)(void);

static void* attached_dlsym(void* handle, const char* name) {
  call_before_lookup();
  if (handle != RTLD_NEXT && kind_of(name) != function_untouched) {
    void* thunk = find_thunk(handle, name, __builtin_return_address(0));
    if (thunk != NULL) return thunk;
  }
  return real_dlsym()(handle, name);
}

__attribute__((visibility("default"))) const struct PreloadHooks* kcache_preload_attach(
    void (*before_lookup)(void)) {
  static struct PreloadHooks hooks;
  use_global_dlsym();
  call_before_lookup = before_lookup;
  hooks = (struct PreloadHooks){attached_dlsym, noticing_ctime, replacement_for};
  return &hooks;
}
