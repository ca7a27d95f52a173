/* libkcache-preload.so is loaded into every process of a job, so it depends only on the C library and does
 * almost nothing until a program uses a compiler. libkcache.so does the work. Any thread of the program
 * may call these functions. */
#ifndef KCACHE_PRELOAD_FORWARD_H
#define KCACHE_PRELOAD_FORWARD_H

#include <dlfcn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These references are weak and ask for the oldest symbol versions, so that the library also loads in a
 * container with an older C library. */
#if defined(__x86_64__)
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif
#pragma weak dladdr
#pragma weak dlerror
#pragma weak dlopen
#pragma weak dlvsym
__asm__(".symver dladdr, dladdr@" OLDEST_GLIBC);
__asm__(".symver dlerror, dlerror@" OLDEST_GLIBC);
__asm__(".symver dlopen, dlopen@" OLDEST_GLIBC);
__asm__(".symver dlvsym, dlvsym@" OLDEST_GLIBC);

/* Of the C libraries, only musl has this. */
extern void musl_start(void) __asm__("__dls3") __attribute__((weak, visibility("default")));
static inline bool is_musl(void) {
  return musl_start != NULL;
}

/* Each function that kcache serves takes at most eight integers or pointers, so one signature can forward
 * them all. functions.h lists them. */
#define PARAMETERS \
  uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h
#define ARGUMENTS          \
  (const uintptr_t[]) {    \
    a, b, c, d, e, f, g, h \
  }

typedef void* (*Lookup)(void* handle, const char* name);

/* Returns the dlsym() that the process would use without this library: the C library's, or a later hook's. */
Lookup real_dlsym(void);
/* If this library was not preloaded, every other hook comes before it. This makes real_dlsym() return the
 * first. */
void use_global_dlsym(void);

/* Returns a function of libkcache.so, or null if that library cannot be loaded. */
void* library_function(const char* name);

/* Passes the call to libkcache.so, or calls `real` if that library cannot be loaded. */
intptr_t forward(const char* name, void* real, const uintptr_t* arguments);
/* Tells libkcache.so that a function is about to be called whose signature kcache does not know. */
void notice_unknown_call(const char* name, uintptr_t first_argument);

#endif
