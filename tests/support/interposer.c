/* Wraps four functions of the C library, finding the next of each as any such library does. */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* One too many. */
pid_t getppid(void) {
  pid_t (*next)(void) = (pid_t(*)(void))dlsym(RTLD_NEXT, "getppid");
  return next == getppid ? 0 : next() + 1;
}

/* With $HIDE_CALLERS, it does not say who is at the other end of a socket. */
int getsockopt(int fd, int level, int optname, void* optval, socklen_t* optlen) {
  if (optname == SO_PEERCRED && getenv("HIDE_CALLERS") != NULL) {
    errno = EBADF;
    return -1;
  }
  return ((int (*)(int, int, int, void*, socklen_t*))dlsym(RTLD_NEXT, "getsockopt"))(fd, level, optname,
                                                                                     optval, optlen);
}

/* A folder called "store" is on NFS. */
int statfs(const char* file, struct statfs* buf) {
  const int status = ((int (*)(const char*, struct statfs*))dlsym(RTLD_NEXT, "statfs"))(file, buf);
  if (strstr(file, "/store") != NULL) buf->f_type = NFS_SUPER_MAGIC;
  return status;
}

/* As NFS does after an edit from another machine, it describes "nfs/value.h" from a cache unless it is told
 * to ask the server. The file "cached.h" stands for that cache. */
int statx(int dirfd, const char* path, int flags, unsigned mask, struct statx* buf) {
  if (strstr(path, "nfs/value.h") != NULL && (flags & AT_STATX_FORCE_SYNC) == 0) {
    dirfd = AT_FDCWD;
    path = "cached.h";
  }
  return ((int (*)(int, const char*, int, unsigned, struct statx*))dlsym(RTLD_NEXT, "statx"))(
      dirfd, path, flags, mask, buf);
}
