#undef _FORTIFY_SOURCE

#include "client/preload/stage_reports.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "client/preload/forward.h"

#define EXPORTED __attribute__((visibility("default")))

#pragma weak dlsym
__asm__(".symver dlsym, dlsym@" OLDEST_GLIBC);

static void report(const char* kind, const char* text) {
  char path[PATH_MAX];
  if (strlen(kind) + strlen(text) >= sizeof path) return;
  stpcpy(stpcpy(path, kind), text);
  const int earlier = errno;
  syscall(SYS_faccessat, AT_FDCWD, path, F_OK);
  errno = earlier;
}

/* These are the functions that this library's own hide, and the C library's list of open streams. */
static struct {
  char* (*realpath)(const char*, char*, size_t);
  __typeof__(write)* write;
  __typeof__(writev)* writev;
  __typeof__(pwrite)* pwrite;
  __typeof__(close)* close;
  __typeof__(fclose)* fclose;
  __typeof__(rewind)* rewind;
  __typeof__(clearerr)* clearerr;
  __typeof__(sigaction)* sigaction;
  FILE** streams;
} hidden;

/* The constructor calls this, so that no signal handler has to. Another library's may run before it. */
static __typeof__(hidden)* next(void) {
  if (hidden.sigaction != NULL) return &hidden;
  /* This goes past other libraries' hooks for dlsym(). musl has neither dlvsym() nor __realpath_chk(). */
  const bool is_glibc = !is_musl();
  const Lookup lookup = is_glibc ? (Lookup)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : dlsym;
  hidden.realpath = lookup(RTLD_NEXT, is_glibc ? "__realpath_chk" : "realpath");
  hidden.write = lookup(RTLD_NEXT, "write");
  hidden.writev = lookup(RTLD_NEXT, "writev");
  hidden.pwrite = lookup(RTLD_NEXT, "pwrite");
  hidden.close = lookup(RTLD_NEXT, "close");
  hidden.fclose = lookup(RTLD_NEXT, "fclose");
  hidden.rewind = lookup(RTLD_NEXT, "rewind");
  hidden.clearerr = lookup(RTLD_NEXT, "clearerr");
  if (is_glibc) hidden.streams = lookup(RTLD_NEXT, "_IO_list_all");
  hidden.sigaction = lookup(RTLD_NEXT, "sigaction");
  return &hidden;
}

/* Only a file that can be read back matters, and not a pipe or a terminal. An older C library has no fstat().
 */
static void report_failed_write(int descriptor) {
  const int cause = errno;
  struct stat status;
  if (syscall(SYS_fstat, descriptor, &status) == 0 && S_ISREG(status.st_mode))
    report(STAGE_FAILS_TO_WRITE, "");
  errno = cause;
}

static ssize_t checked_write(int descriptor, size_t wanted, ssize_t written) {
  if ((size_t)written != wanted) report_failed_write(descriptor);
  return written;
}

static int checked_close(int result) {
  if (result != 0 && errno != EBADF && errno != EINTR) report(STAGE_FAILS_TO_WRITE, "");
  return result;
}

/* A stream writes by calls that no library can replace. But it remembers a failure until it is closed or
 * rewound, so it is looked at then. */
static void check_stream(FILE* stream) {
  if (!__fwritable(stream)) return;
  const int earlier = errno;
  if (ferror(stream) || (__fpending(stream) > 0 && fflush(stream) != 0)) report_failed_write(fileno(stream));
  errno = earlier;
}

/* The C library flushes the streams that are still open only after this, and drops any failure. */
__attribute__((destructor)) static void check_open_streams(void) {
  if (next()->streams == NULL) return;
  for (FILE* stream = *next()->streams; stream != NULL; stream = stream->_chain) check_stream(stream);
}

/* Without the list of streams, a failed write could go unseen. Such a stage stays silent, and is not stored.
 */
__attribute__((constructor)) static void report_start(void) {
  if (next()->streams != NULL) report(STAGE_STARTED, "");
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

/* GCC goes on to open a header that it cannot resolve, which kcache sees. Most places that it tries are
 * empty, and a report of each would be a third of all stops. This call is not watched. */
static bool is_header_that_gcc_lacks(const char* path) {
  const char* program = program_invocation_short_name;
  if (strcmp(program, "cc1plus") != 0 && strcmp(program, "cc1") != 0) return false;
  char target = 0;
  return syscall(SYS_readlinkat, AT_FDCWD, path, &target, 1) < 0 && errno == ENOENT;
}

/* GCC opens a system header by its resolved path, so only this call shows the path that it has searched. A
 * fortified program calls this function in place of realpath(). */
/* NOLINTNEXTLINE(readability-identifier-naming) */
EXPORTED char* __realpath_chk(const char* path, char* into, size_t size) {
  if (path != NULL && is_header_that_gcc_lacks(path)) return NULL;
  if (path != NULL) report(STAGE_RESOLVES_PATH, path);
  return next()->realpath(path, into, size);
}

EXPORTED char* realpath(const char* path, char* into) {
  return __realpath_chk(path, into, PATH_MAX);
}

EXPORTED char* canonicalize_file_name(const char* path) {
  return __realpath_chk(path, NULL, PATH_MAX);
}

EXPORTED ssize_t write(int descriptor, const void* bytes, size_t size) {
  return checked_write(descriptor, size, next()->write(descriptor, bytes, size));
}

EXPORTED ssize_t writev(int descriptor, const struct iovec* parts, int count) {
  const ssize_t written = next()->writev(descriptor, parts, count);
  size_t size = 0;
  for (int index = 0; written >= 0 && index < count; ++index) size += parts[index].iov_len;
  return checked_write(descriptor, size, written);
}

EXPORTED ssize_t pwrite(int descriptor, const void* bytes, size_t size, off_t offset) {
  return checked_write(descriptor, size, next()->pwrite(descriptor, bytes, size, offset));
}

EXPORTED ssize_t pwrite64(int descriptor, const void* bytes, size_t size, off64_t offset) {
  return pwrite(descriptor, bytes, size, offset);
}

/* A network file system may report a full disk only when the file is closed. */
EXPORTED int close(int descriptor) {
  return checked_close(next()->close(descriptor));
}

EXPORTED int fclose(FILE* stream) {
  /* A flush that fails here would have failed in fclose(), and the caller must still learn of it. */
  const bool has_failed = __fpending(stream) > 0 && fflush(stream) != 0;
  const int cause = errno;
  check_stream(stream);
  const int result = checked_close(next()->fclose(stream));
  if (!has_failed) return result;
  errno = cause;
  return EOF;
}

EXPORTED void rewind(FILE* stream) {
  check_stream(stream);
  next()->rewind(stream);
}

EXPORTED void clearerr(FILE* stream) {
  if (ferror(stream)) check_stream(stream);
  next()->clearerr(stream);
}

/* These are the program's own handlers, for the signals that report_signal() handles in their place. */
static void (*own_handlers[NSIG])(int, siginfo_t*, void*);

static void report_signal(int number, siginfo_t* details, void* context) {
  static volatile sig_atomic_t has_reported;
  const int earlier = errno;
  if (!has_reported)
    has_reported = syscall(SYS_faccessat, AT_FDCWD, STAGE_IS_INTERRUPTED, F_OK) == 0 || errno != EINTR;
  errno = earlier;
  own_handlers[number](number, details, context);
}

/* Compilers handle these only to clean up before they end. */
static bool is_fatal(int number) {
  static const int fatal[] = {SIGABRT, SIGBUS,  SIGFPE,  SIGHUP,  SIGILL,
                              SIGINT,  SIGPIPE, SIGQUIT, SIGSEGV, SIGTERM};
  for (size_t index = 0; index < sizeof fatal / sizeof *fatal; ++index) {
    if (number == fatal[index]) return true;
  }
  return false;
}

/* Without SA_RESTART, a signal interrupts a call that kcache has stopped, even one that could otherwise never
 * fail in that way. Shells wait for the end of a background job by calls that are never restarted, so for
 * that signal the flag changes nothing else. Any other, such as an alarm, may be meant to interrupt, and so
 * is only reported. */
EXPORTED int sigaction(int number, const struct sigaction* action, struct sigaction* earlier) {
  if (number <= 0 || number >= NSIG || is_fatal(number)) return next()->sigaction(number, action, earlier);
  const __typeof__(*own_handlers) earlier_handler = own_handlers[number];
  struct sigaction changed;
  if (action != NULL && (action->sa_flags & SA_RESTART) == 0 && action->sa_handler != SIG_DFL &&
      action->sa_handler != SIG_IGN && action->sa_sigaction != report_signal) {
    changed = *action;
    if (number == SIGCHLD) {
      changed.sa_flags |= SA_RESTART;
    } else {
      own_handlers[number] = action->sa_sigaction;
      changed.sa_sigaction = report_signal;
    }
    action = &changed;
  }
  const int result = next()->sigaction(number, action, earlier);
  if (result == 0 && earlier != NULL && earlier->sa_sigaction == report_signal)
    earlier->sa_sigaction = earlier_handler;
  return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
