/* libkcache-preload.so is loaded into every process of a job, so it needs nothing but the C library and
 * does next to nothing until a program uses a compiler. The work is done in libkcache.so. */
#ifndef KCACHE_PRELOAD_FORWARD_H
#define KCACHE_PRELOAD_FORWARD_H

#include <dlfcn.h>
#include <stdint.h>

/* The oldest versions, and weak, so that the library also loads in a container with an older C library. */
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

/* Every function of both APIs takes integers and pointers, and fewer than eight. */
#define PARAMETERS \
  uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f, uintptr_t g, uintptr_t h
#define ARGUMENTS          \
  (const uintptr_t[]) {    \
    a, b, c, d, e, f, g, h \
  }

typedef void* (*Lookup)(void* handle, const char* name);

/* The dlsym() that the process would have without this library: the C library's, or a later hook's. */
Lookup real_dlsym(void);

/* A function of libkcache.so, or null if that cannot be loaded. */
void* library_function(const char* name);

/* Has libkcache.so answer the call, or calls `real` if that cannot be loaded. */
intptr_t forward(const char* name, void* real, const uintptr_t* arguments);

#endif
