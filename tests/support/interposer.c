/* Wraps two functions of the C library, finding the next of each as any such library does. */

#include <dlfcn.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

/* One too many. */
pid_t getppid(void) {
  pid_t (*next)(void) = (pid_t(*)(void))dlsym(RTLD_NEXT, "getppid");
  return next == getppid ? 0 : next() + 1;
}

/* A folder called "store" is on NFS. */
int statfs(const char* file, struct statfs* buf) {
  const int status = ((int (*)(const char*, struct statfs*))dlsym(RTLD_NEXT, "statfs"))(file, buf);
  if (strstr(file, "/store") != NULL) buf->f_type = NFS_SUPER_MAGIC;
  return status;
}
