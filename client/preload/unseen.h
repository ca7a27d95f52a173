/* Tells "cachectl run --summary" of compiles that do not come through kcache. */
#ifndef KCACHE_PRELOAD_UNSEEN_H
#define KCACHE_PRELOAD_UNSEEN_H

#include <stdbool.h>

/* Whether this is the name of the function with which libNVVM compiles. */
bool is_nvvm_compile(const char* function);

/* Counts one run of a compiler that kcache does not cache. */
void note_uncovered(const char* compiler);

#endif
