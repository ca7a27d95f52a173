/* While nvcc runs on a miss, each of its stages loads libkcache-stage.so. That library reports what a stage
 * learns without a system call that names it. A report is a call of access() on a made-up path, which
 * client/compilers/watching/run_record.cpp sees among the stage's real calls. */
#ifndef KCACHE_PRELOAD_STAGE_REPORTS_H
#define KCACHE_PRELOAD_STAGE_REPORTS_H

/* The stage has loaded the library, and so will make the other reports. */
#define STAGE_STARTED "/.kcache/stage/started"
/* The stage has put the date or the time into words. */
#define STAGE_READS_TIME "/.kcache/stage/time"
/* A write to a file has failed. Some stages go on after that, and end with success. */
#define STAGE_FAILS_TO_WRITE "/.kcache/stage/unwritten"
/* The stage has handled a signal, which may have made a watched call fail. */
#define STAGE_IS_INTERRUPTED "/.kcache/stage/interrupted"
/* The name of an environment variable follows. */
#define STAGE_READS_VARIABLE "/.kcache/stage/variable/"
/* A path follows, which the stage has passed to realpath(). */
#define STAGE_RESOLVES_PATH "/.kcache/stage/resolved/"

#endif
