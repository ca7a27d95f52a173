/* Adds one to what the next getppid() gives, as any library that wraps a function finds the next one. */

#include <dlfcn.h>
#include <unistd.h>

pid_t getppid(void) {
  pid_t (*next)(void) = (pid_t(*)(void))dlsym(RTLD_NEXT, "getppid");
  return next == getppid ? 0 : next() + 1;
}
