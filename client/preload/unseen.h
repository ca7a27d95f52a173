/* These functions tell "cachectl run --summary" about compiles that do not go through kcache. */
#ifndef KCACHE_PRELOAD_UNSEEN_H
#define KCACHE_PRELOAD_UNSEEN_H

#include <time.h>

/* Returns the part of a path after its last slash. */
const char* last_part(const char* path);

/* Counts one run of a compiler outside the cache. */
void note_uncovered(const char* compiler);

/* Counts this process, which is Triton's ptxas, unless that Triton compiles through the cache. */
void notice_triton(void);

/* Works like ctime(), and tells libkcache.so that the NVRTC which calls it is compiling. */
char* noticing_ctime(const time_t* timer);

#endif
