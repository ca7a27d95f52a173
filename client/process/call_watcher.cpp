#include "client/process/call_watcher.hpp"

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <new>
#include <vector>

namespace kcache::core {

// The wheel is built with the headers of a kernel that has none of these structures and numbers.
struct CallTaker::Notification {
  uint64_t id;
  uint32_t thread;
  uint32_t flags;
  seccomp_data call;
};

namespace {

struct AddedDescriptor {
  uint64_t id;
  uint32_t flags;
  uint32_t own_number;
  uint32_t new_number;
  uint32_t new_flags;
};
struct NotificationReply {
  uint64_t id;
  int64_t value;
  int32_t error;
  uint32_t flags;
};
constexpr unsigned long send_reply = _IOWR('!', 1, NotificationReply);
constexpr unsigned long add_descriptor = _IOW('!', 3, AddedDescriptor);
constexpr unsigned long set_watcher_flags = _IOW('!', 4, uint64_t);
constexpr unsigned long wake_on_same_core = 1;
constexpr uint32_t reply_continues_call = 1;
constexpr uint32_t action_notify = 0x7fc00000;
constexpr unsigned flag_new_listener = 1 << 3;
// Without this, some kernels slow a filtered process down with a mitigation of speculative execution.
constexpr unsigned flag_keep_speculation = 1 << 2;
// From Linux 5.19 on, this keeps a signal from interrupting a call that has been taken.
constexpr unsigned flag_wait_killable = 1 << 5;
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

// Says which arguments of a call hold a path, the folder that it is relative to, and the flags of open(),
// which its mode follows.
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
      // This is how glibc 2.33 to 2.38 make fstat(), which names no path.
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_newfstatat, 0, 5),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[0])),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, INT_MAX, 3, 0),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[3])),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AT_EMPTY_PATH, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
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

ssize_t read_memory(pid_t thread, uint64_t address, char* bytes, size_t size) {
  const iovec into{bytes, size};
  const iovec from{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  const ssize_t count = process_vm_readv(thread, &into, 1, &from, 1, 0);
  if (count >= 0 || (errno != EPERM && errno != ENOSYS)) return count;
  // Older container engines forbid that call. This way is slower.
  const Descriptor memory(open(("/proc/" + std::to_string(thread) + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  return memory ? pread(memory.get(), bytes, size, static_cast<off_t>(address)) : -1;
}

std::optional<std::string> read_path(pid_t thread, uint64_t address) {
  if (address == 0) return "";
  // The read stops at a page that is not mapped, and most paths are short.
  constexpr size_t usual_bytes = 256;
  char bytes[PATH_MAX];
  for (const size_t size : {usual_bytes, sizeof bytes}) {
    const ssize_t count = read_memory(thread, address, bytes, size);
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
  SeenCall seen{thread, argument.kind, std::move(*path)};
  if (argument.open_flags == no_argument) return seen;
  const auto flags = static_cast<int>(call.args[argument.open_flags]);
  seen.opening = {flags, static_cast<mode_t>(call.args[argument.open_flags + 1])};
  if ((flags & O_DIRECTORY) != 0) seen.kind = lists;
  if ((flags & (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)) != 0) seen.kind = writes;
  return seen;
}

std::vector<SeenCall> describe_calls(pid_t thread, const seccomp_data& call) {
  if (call.arch != own_architecture) return {{thread, unclear, "is a program of another architecture"}};
  for (const auto& [number, description] : unclear_calls) {
    if (number == call.nr) return {{thread, unclear, description}};
  }
  std::vector<SeenCall> seen;
  for (const PathArgument& argument : path_arguments) {
    if (argument.call != call.nr) continue;
    SeenCall one = describe_call(thread, call, argument);
    if (!seen.empty() && seen.back().kind != unclear) one.former_path = seen.back().path;
    // An empty path stands for a file that is open already.
    if (!one.path.empty()) seen.push_back(std::move(one));
  }
  return seen;
}

}  // namespace

Result<> check_kernel_can_watch_calls() {
  // Earlier kernels cannot give a stopped call a file.
  utsname system{};
  if (uname(&system) == 0 && strverscmp(system.release, "5.9") >= 0) return {};
  return Error::unsupported("watching a compiler takes Linux 5.9 or later");
}

Result<> try_watching_calls() {
  if (auto recent = check_kernel_can_watch_calls(); !recent) return recent;
  auto pipe = make_pipe();
  if (!pipe) return pipe.error();
  auto& [reading, writing] = *pipe;
  const pid_t child = fork();
  if (child < 0) return system_failure("cannot start a process", errno);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const char failure = static_cast<char>(watch_own_calls() ? 0 : errno);
    if (write_all(writing.get(), {&failure, 1})) pause();
    _exit(0);
  }
  writing = {};
  // A filter of the system's may end the child for trying.
  char failure = EPERM;
  read_exactly(reading.get(), &failure, 1);
  const bool can_read = read_path(child, reinterpret_cast<uintptr_t>("/")).has_value();
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  if (failure != 0) return cannot_watch_calls(failure);
  if (can_read) return {};
  return Error::unsupported("this system does not let a process read the memory of its children");
}

Error cannot_watch_calls(int error_number) {
  const std::string what = "this system does not let kcache watch the compiler with seccomp";
  if (error_number != EBUSY) return system_failure(what, error_number, ErrorCode::unsupported);
  return Error::unsupported(what + ": it has a listener of its own, and Linux allows only one");
}

Descriptor watch_own_calls() {
  std::vector<sock_filter> filter = make_call_filter();
  const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return {};
  const auto install = [&](unsigned more_flags) {
    const unsigned flags = flag_new_listener | flag_keep_speculation | more_flags;
    return Descriptor(static_cast<int>(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program)));
  };
  Descriptor watcher = install(flag_wait_killable);
  if (!watcher && errno == EINVAL) watcher = install(0);
  // This makes each stop several times faster, from Linux 6.6 on.
  if (watcher) ioctl(watcher.get(), set_watcher_flags, wake_on_same_core);
  return watcher;
}

CallTaker::CallTaker()
    : taken_(static_cast<Notification*>(
          mmap(nullptr, sizeof(Notification), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
  if (taken_ == MAP_FAILED) throw std::bad_alloc();
}

CallTaker::~CallTaker() {
  munmap(taken_, sizeof(Notification));
}

Result<> CallTaker::take(int watcher, const Handler& handle) const {
  constexpr unsigned long receive_notification = _IOWR('!', 0, Notification);
  *taken_ = {};
  // This fails if a signal has interrupted the call, which its thread then makes again.
  if (ioctl(watcher, receive_notification, taken_) != 0) return {};
  Result<> handled;
  for (const SeenCall& call : describe_calls(static_cast<pid_t>(taken_->thread), taken_->call)) {
    const Descriptor file = handle(call);
    if (!file || !call.opening) continue;
    AddedDescriptor added{taken_->id, 0, static_cast<uint32_t>(file.get()), 0,
                          static_cast<uint32_t>(call.opening->flags & O_CLOEXEC)};
    NotificationReply reply{taken_->id, ioctl(watcher, add_descriptor, &added), 0, 0};
    if (reply.value >= 0 && ioctl(watcher, send_reply, &reply) == 0) return {};
    handled = system_failure("cannot give the compiler a file", errno);
  }
  resume_taken_call(watcher);
  return handled;
}

void CallTaker::resume_taken_call(int watcher) const {
  NotificationReply reply{taken_->id, 0, 0, reply_continues_call};
  ioctl(watcher, send_reply, &reply);
}

}  // namespace kcache::core
