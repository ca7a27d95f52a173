/* These functions tell "cachectl run --summary" about compiles that do not go through kcache. */
#ifndef KCACHE_PRELOAD_UNSEEN_H
#define KCACHE_PRELOAD_UNSEEN_H

#include <sys/types.h>
#include <time.h>

/* Returns the part of a path after its last slash. */
const char* last_part(const char* path);

/* Counts one run of a compiler outside the cache, unless a hook is building in `parent`, which may be 0. */
void note_uncovered(const char* compiler, pid_t parent);

/* Works like ctime(), and tells libkcache.so that the NVRTC which calls it is compiling. */
char* noticing_ctime(const time_t* timer);

#endif
