#undef _FORTIFY_SOURCE

#include "client/preload/stage_reports.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "client/preload/forward.h"

#define EXPORTED __attribute__((visibility("default")))

static void report(const char* kind, const char* text) {
  char path[PATH_MAX];
  if (strlen(kind) + strlen(text) >= sizeof path) return;
  stpcpy(stpcpy(path, kind), text);
  const int earlier = errno;
  syscall(SYS_faccessat, AT_FDCWD, path, F_OK);
  errno = earlier;
}

__attribute__((constructor)) static void report_start(void) {
  report(STAGE_STARTED, "");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* This must not look up the C library's getenv(): cicc's allocator calls it while it starts, and would wait
 * for itself if dlsym() allocated. */
EXPORTED char* getenv(const char* name) {
  report(STAGE_READS_VARIABLE, name);
  const size_t length = strlen(name);
  for (char** entry = environ; entry != NULL && *entry != NULL; ++entry) {
    if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') return *entry + length + 1;
  }
  return NULL;
}

EXPORTED char* secure_getenv(const char* name) {
  return getenv(name);
}

/* GCC and Clang call this only when they expand __DATE__, __TIME__ or __TIMESTAMP__. */
EXPORTED struct tm* localtime(const time_t* timer) {
  static struct tm parts;
  report(STAGE_READS_TIME, "");
  tzset();
  return localtime_r(timer, &parts);
}

/* GCC opens a system header by its resolved path, so only this call shows the path that it has searched. A
 * fortified program calls this function in place of realpath(). */
/* NOLINTNEXTLINE(readability-identifier-naming) */
EXPORTED char* __realpath_chk(const char* path, char* into, size_t size) {
  typedef char* (*Resolve)(const char*, char*, size_t);
  static _Atomic Resolve next;
  if (next == NULL) {
    const Lookup lookup = (Lookup)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    next = (Resolve)lookup(RTLD_NEXT, "__realpath_chk");
  }
  if (path != NULL) report(STAGE_RESOLVES_PATH, path);
  return next(path, into, size);
}

EXPORTED char* realpath(const char* path, char* into) {
  return __realpath_chk(path, into, PATH_MAX);
}

EXPORTED char* canonicalize_file_name(const char* path) {
  return __realpath_chk(path, NULL, PATH_MAX);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
