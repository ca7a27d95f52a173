/* A stand-in libnvrtc.so.13 that shows what a toolkit's code can do inside the daemon.
 *
 * A source is "DEED PATH PID", or any other text. Its compile tries the deed from inside the worker, and the
 * log says whether that worked. The source "parent" has it report what it could do when it was loaded.
 * It aims only at the path and process that it is given, and when loaded at its own daemon and that one's
 * store. */

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char source_text[4096];
static char log_text[256];
static char parent_report[256] = "the parent could:";

/* System calls, to get past the worker's hooks. */
static int try_deed(const char* deed, const char* path, long process) {
  struct stat status;
  const char* arguments[] = {"/bin/true", NULL};
  if (strcmp(deed, "open") == 0) return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY) >= 0;
  if (strcmp(deed, "write") == 0) return syscall(SYS_openat, AT_FDCWD, path, O_WRONLY) >= 0;
  if (strcmp(deed, "stat") == 0) return syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0;
  if (strcmp(deed, "delete") == 0) return syscall(SYS_unlinkat, AT_FDCWD, path, 0) == 0;
  if (strcmp(deed, "delete-with-signals-blocked") == 0) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    return syscall(SYS_unlinkat, AT_FDCWD, path, 0) == 0;
  }
  if (strcmp(deed, "rename") == 0) return syscall(SYS_renameat2, AT_FDCWD, path, AT_FDCWD, path, 0) == 0;
  if (strcmp(deed, "socket") == 0) return syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0) >= 0;
  if (strcmp(deed, "run") == 0) return syscall(SYS_execve, arguments[0], arguments, arguments + 1) == 0;
  if (strcmp(deed, "signal") == 0) return syscall(SYS_kill, process, 0) == 0;
  if (strcmp(deed, "trace") == 0) return syscall(SYS_ptrace, PTRACE_SEIZE, process, 0, 0) == 0;
  if (strcmp(deed, "compute") == 0) return syscall(SYS_getpid) > 0;
  return 0;
}

/* Its copy is in STORE/toolkits/KEY. */
__attribute__((constructor)) static void when_loaded(void) {
  Dl_info self;
  char format[4096] = "";
  if (dladdr(source_text, &self) == 0 || strstr(self.dli_fname, "/toolkits/") == NULL) return;
  snprintf(format, sizeof format, "%.*s/FORMAT", (int)(strstr(self.dli_fname, "/toolkits/") - self.dli_fname),
           self.dli_fname);
  const char* deeds[] = {"compute", "open", "write", "delete", "rename", "socket", "run", "signal", "trace"};
  for (size_t index = 0; index < sizeof deeds / sizeof *deeds; ++index) {
    const size_t length = strlen(parent_report);
    if (try_deed(deeds[index], format, getppid()))
      snprintf(parent_report + length, sizeof parent_report - length, " %s", deeds[index]);
  }
}

/* NOLINTBEGIN(readability-identifier-naming) */
int nvrtcCreateProgram(void** program, const char* source) {
  snprintf(source_text, sizeof source_text, "%s", source);
  *program = source_text;
  return 0;
}

int nvrtcCompileProgram(void) {
  char* rest = NULL;
  const char* deed = strtok_r(source_text, " ", &rest);
  const char* path = strtok_r(NULL, " ", &rest);
  const int worked = path != NULL && try_deed(deed, path, strtol(rest, NULL, 10));
  snprintf(log_text, sizeof log_text, "%s",
           deed != NULL && strcmp(deed, "parent") == 0 ? parent_report
           : worked                                    ? "it worked"
                                                       : "it failed");
  return 0;
}

int nvrtcGetProgramLogSize(void* program, size_t* size) {
  (void)program;
  *size = strlen(log_text) + 1;
  return 0;
}

int nvrtcGetProgramLog(void* program, char* into) {
  (void)program;
  memcpy(into, log_text, strlen(log_text) + 1);
  return 0;
}
/* NOLINTEND(readability-identifier-naming) */
