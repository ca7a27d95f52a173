/* A stand-in for NVRTC and nvFatbin. Like NVRTC, it registers exit handlers when it is loaded and when it
 * compiles, and takes a lock of its own when a thread that has called it ends.
 *
 * Each step takes a while. It begins by making a file of its name in the working directory, so that a program
 * can act in the middle of it, and ends by printing its name, so that a test can see the order. */

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_key_t has_called;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void make_file(const char* name) {
  close(open(name, O_WRONLY | O_CREAT, 0600));
}

static void take_step(const char* name) {
  pthread_mutex_lock(&lock);
  make_file(name);
  usleep(200000);
  dprintf(STDOUT_FILENO, "%s\n", name);
  pthread_mutex_unlock(&lock);
}

static int serve_call(const char* name) {
  take_step(name);
  return pthread_setspecific(has_called, name);
}

static void on_thread_end(void* call) {
  (void)call;
  take_step("thread-end");
}

static void on_process_exit(void) {
  dprintf(STDOUT_FILENO, "exit\n");
}

static void on_exit_first(void) {
  dprintf(STDOUT_FILENO, "exit of the newest handler\n");
}

__attribute__((constructor)) static void when_loaded(void) {
  pthread_key_create(&has_called, on_thread_end);
  atexit(on_process_exit);
  /* If this file exists, the loading is a step too. */
  if (unlink("slow-load") == 0) take_step("load");
}

/* NOLINTBEGIN(readability-identifier-naming) */
int nvrtcCreateProgram(void** program) {
  *program = &has_called;
  return 0;
}

int nvrtcCompileProgram(void* program, int count, const char* const* options) {
  (void)program;
  for (int index = 0; index < count; ++index) {
    if (strcmp(options[index], "-DGIVE_UP") == 0) exit(3);
  }
  atexit(on_process_exit);
  const int status = serve_call("compile");
  /* If this file exists, the compile ends by registering one more handler. */
  if (unlink("late-handler") == 0) atexit(on_exit_first);
  return status;
}

int nvrtcInstallBundledHeaders(void) {
  return serve_call("headers");
}

int nvFatbinCreate(void) {
  return serve_call("fatbin");
}
/* NOLINTEND(readability-identifier-naming) */
