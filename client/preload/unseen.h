/* These functions tell "cachectl run --summary" about compiles that do not go through kcache. */
#ifndef KCACHE_PRELOAD_UNSEEN_H
#define KCACHE_PRELOAD_UNSEEN_H

#include <stdbool.h>
#include <time.h>

/* Returns true if this is the name of the function with which libNVVM compiles. */
bool is_nvvm_compile(const char* function);

/* Counts one run of a compiler that kcache does not cache. */
void note_uncovered(const char* compiler);

/* Works like ctime(), and tells libkcache.so that the NVRTC which calls it is compiling. */
char* noticing_ctime(const time_t* timer);

#endif
