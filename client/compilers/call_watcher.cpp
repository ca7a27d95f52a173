#include "client/compilers/call_watcher.hpp"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstring>
#include <optional>
#include <vector>

namespace kcache::core {
namespace {

// The wheel is built with the headers of a kernel that has none of this.
struct Notification {
  uint64_t id;
  uint32_t thread;
  uint32_t flags;
  seccomp_data call;
};
struct NotificationReply {
  uint64_t id;
  int64_t value;
  int32_t error;
  uint32_t flags;
};
constexpr unsigned long receive_notification = _IOWR('!', 0, Notification);
constexpr unsigned long send_reply = _IOWR('!', 1, NotificationReply);
constexpr unsigned long set_watcher_flags = _IOW('!', 4, uint64_t);
constexpr unsigned long wake_on_same_core = 1;
constexpr uint32_t reply_continues_call = 1;
constexpr uint32_t action_notify = 0x7fc00000;
constexpr unsigned flag_new_listener = 1 << 3;
// Without this, some kernels slow a filtered process down with a mitigation of speculative execution.
constexpr unsigned flag_keep_speculation = 1 << 2;
constexpr int call_io_uring_setup = 425;
constexpr int call_openat2 = 437;
constexpr int call_faccessat2 = 439;

#if defined(__x86_64__)
constexpr uint32_t own_architecture = AUDIT_ARCH_X86_64;
constexpr int call_statx = 332;
#else
constexpr uint32_t own_architecture = AUDIT_ARCH_AARCH64;
constexpr int call_statx = 291;
#endif

constexpr int no_argument = -1;

// Says which arguments of a call hold a path, the folder that it is relative to, and the flags of open().
struct PathArgument {
  int call;
  SeenCall::Kind kind;
  int path;
  int folder = no_argument;
  int open_flags = no_argument;
};

using enum SeenCall::Kind;

// readlink() is not watched. Compilers call it only through realpath(), which the stages report themselves,
// and it would be most of all calls.
constexpr PathArgument path_arguments[] = {
    {SYS_openat, reads, 1, 0, 2},
    {SYS_newfstatat, asks_status, 1, 0},
    {call_statx, asks_status, 1, 0},
    {SYS_faccessat, reads, 1, 0},
    {call_faccessat2, reads, 1, 0},
    {SYS_execve, starts, 0},
    {SYS_unlinkat, writes, 1, 0},
    {SYS_mkdirat, writes, 1, 0},
    {SYS_mknodat, writes, 1, 0},
    {SYS_renameat, writes, 1, 0},
    {SYS_renameat, writes, 3, 2},
    {SYS_renameat2, writes, 1, 0},
    {SYS_renameat2, writes, 3, 2},
    {SYS_linkat, reads, 1, 0},
    {SYS_linkat, writes, 3, 2},
    {SYS_symlinkat, writes, 2, 1},
    {SYS_truncate, writes, 0},
#if defined(__x86_64__)
    {SYS_open, reads, 0, no_argument, 1},
    {SYS_stat, asks_status, 0},
    {SYS_lstat, asks_status, 0},
    {SYS_access, reads, 0},
    {SYS_creat, writes, 0},
    {SYS_unlink, writes, 0},
    {SYS_mkdir, writes, 0},
    {SYS_rmdir, writes, 0},
    {SYS_mknod, writes, 0},
    {SYS_rename, writes, 0},
    {SYS_rename, writes, 1},
    {SYS_link, reads, 0},
    {SYS_link, writes, 1},
    {SYS_symlink, writes, 1},
#endif
};

constexpr std::pair<int, const char*> unclear_calls[] = {
    {SYS_chdir, "changes its folder"},      {SYS_fchdir, "changes its folder"},
    {SYS_chroot, "changes its root"},       {SYS_connect, "connects to a server"},
    {SYS_execveat, "calls execveat()"},     {call_openat2, "calls openat2()"},
    {call_io_uring_setup, "uses io_uring"},
};

std::vector<sock_filter> make_call_filter() {
  std::vector<sock_filter> filter{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, arch)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, own_architecture, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, action_notify),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
  };
  const auto stop = [&](int call) {
    filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<uint32_t>(call), 0, 1));
    filter.push_back(BPF_STMT(BPF_RET | BPF_K, action_notify));
  };
  for (const PathArgument& argument : path_arguments) stop(argument.call);
  for (const auto& [call, description] : unclear_calls) stop(call);
  filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  return filter;
}

std::optional<std::string> read_path(pid_t thread, uint64_t address) {
  if (address == 0) return "";
  // The read stops at a page that is not mapped, and most paths are short.
  constexpr size_t usual_bytes = 256;
  char bytes[PATH_MAX];
  for (const size_t size : {usual_bytes, sizeof bytes}) {
    const iovec into{bytes, size};
    const iovec from{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
    const ssize_t count = process_vm_readv(thread, &into, 1, &from, 1, 0);
    if (count > 0 && std::memchr(bytes, '\0', static_cast<size_t>(count)) != nullptr) return bytes;
  }
  return std::nullopt;
}

SeenCall describe_call(pid_t thread, const seccomp_data& call, const PathArgument& argument) {
  auto path = read_path(thread, call.args[argument.path]);
  if (!path) return {thread, unclear, "names a path that this system does not let kcache read"};
  const bool has_own_folder =
      argument.folder != no_argument && static_cast<int>(call.args[argument.folder]) != AT_FDCWD;
  if (has_own_folder && !path->empty() && !path->starts_with('/'))
    return {thread, unclear, "names a path from an open folder"};
  const uint64_t flags = argument.open_flags != no_argument ? call.args[argument.open_flags] : 0;
  if ((flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)) != 0) return {thread, writes, std::move(*path)};
  return {thread, (flags & O_DIRECTORY) != 0 ? lists : argument.kind, std::move(*path)};
}

void describe_calls(pid_t thread, const seccomp_data& call,
                    const std::function<void(const SeenCall&)>& seen) {
  if (call.arch != own_architecture) return seen({thread, unclear, "is a program of another architecture"});
  for (const auto& [number, description] : unclear_calls) {
    if (number == call.nr) return seen({thread, unclear, description});
  }
  for (const PathArgument& argument : path_arguments) {
    if (argument.call != call.nr) continue;
    // An empty path stands for a file that is open already.
    if (const SeenCall one = describe_call(thread, call, argument); !one.path.empty()) seen(one);
  }
}

}  // namespace

Result<> check_calls_can_be_watched() {
  // Earlier kernels cannot let a stopped call go on, or do not tell when the last process has gone.
  utsname system{};
  if (uname(&system) == 0 && strverscmp(system.release, "5.8") >= 0) return {};
  return Error{ErrorCode::unsupported, "watching a compiler takes Linux 5.8 or later"};
}

Descriptor watch_own_calls() {
  std::vector<sock_filter> filter = make_call_filter();
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return {};
  Descriptor watcher(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flag_new_listener | flag_keep_speculation, &program)));
  // This makes each stop several times faster, from Linux 6.6 on.
  if (watcher) ioctl(watcher.get(), set_watcher_flags, wake_on_same_core);
  return watcher;
}

void take_call(int watcher, const std::function<void(const SeenCall&)>& seen) {
  Notification stopped{};
  // This fails if a signal has interrupted the call, which its thread then makes again.
  if (ioctl(watcher, receive_notification, &stopped) != 0) return;
  describe_calls(static_cast<pid_t>(stopped.thread), stopped.call, seen);
  NotificationReply reply{stopped.id, 0, 0, reply_continues_call};
  ioctl(watcher, send_reply, &reply);
}

}  // namespace kcache::core
