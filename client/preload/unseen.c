#include "client/preload/unseen.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/preload/forward.h"

/* The variable, the file and its events are described in client/process/event.hpp. */
static const char* run_folder(void) {
  return secure_getenv("KCACHE_RUN_FOLDER");
}

const char* last_part(const char* path) {
  const char* slash = strrchr(path, '/');
  return slash != NULL ? slash + 1 : path;
}

static void note_event(const char* kind, const char* member, const char* value, pid_t process) {
  const char* folder = run_folder();
  char path[PATH_MAX];
  if (folder == NULL || snprintf(path, sizeof path, "%s/events", folder) >= PATH_MAX) return;
  const int events = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (events < 0) return;
  dprintf(events, "%ckind=%s%c%s=%s%cprocess=%d", 0, kind, 0, member, value, 0, (int)process);
  close(events);
}

void note_uncovered(const char* compiler, pid_t parent) {
  note_event("uncovered", "tool", compiler, parent);
}

/* Only "cachectl run" can tell whether the caller has NVRTC linked in, because that takes a search of its
 * file. */
static void note_other_caller(const char* file) {
  /* A program that prints the date in every line of its log must not fill the disk. */
  enum { max_notes = 1000 };
  static _Atomic(unsigned) notes;
  if (notes >= max_notes) return;
  ++notes;
  /* The dynamic linker has no path for the program itself. */
  char path[PATH_MAX];
  if (realpath(strcmp(file, program_invocation_name) == 0 ? "/proc/self/exe" : file, path) != NULL)
    note_event("asked_for_date", "name", path, getpid());
}

static char* ctime_for(const void* caller, const time_t* timer) {
  Dl_info place;
  if (caller != NULL && dladdr(caller, &place) != 0) {
    if (strncmp(last_part(place.dli_fname), "libnvrtc", strlen("libnvrtc")) == 0) {
      void (*notice)(const char*) = (void (*)(const char*))library_function("kcache_notice_compile");
      if (notice != NULL) notice(place.dli_fname);
    } else if (run_folder() != NULL) {
      note_other_caller(place.dli_fname);
    }
  }
  static _Atomic(void*) next;
  if (next == NULL) next = real_dlsym()(RTLD_NEXT, "ctime");
  return ((char* (*)(const time_t*))next)(timer);
}

/* NVRTC calls ctime() once in each compile, on the caller's thread, to define __DATE__. This hook
 * therefore sees the compiles of programs that have found NVRTC's functions without this library. */
__attribute__((visibility("default"))) char* ctime(const time_t* timer) {
  return ctime_for(run_folder() != NULL ? __builtin_return_address(0) : NULL, timer);
}

char* noticing_ctime(const time_t* timer) {
  return ctime_for(__builtin_return_address(0), timer);
}
