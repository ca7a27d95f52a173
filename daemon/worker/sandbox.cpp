#include "daemon/worker/sandbox.hpp"

#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <bitset>
#include <cerrno>
#include <csignal>
#include <initializer_list>
#include <memory>

#include "common/os/linux_interfaces.hpp"
#include "common/os/sandbox_support.hpp"
#include "common/tools/daemon_link.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {
namespace {

constexpr const char* always_allowed[] = {
    // These calls manage memory.
    "brk", "mmap", "munmap", "mremap", "mprotect", "madvise",
    // These calls run and end threads.
    "futex", "set_robust_list", "rseq", "sched_yield", "sched_get_priority_max", "sched_get_priority_min",
    "rt_sigreturn", "restart_syscall", "exit", "exit_group",
    // These calls read clocks and sleep.
    "clock_gettime", "gettimeofday", "time", "clock_nanosleep", "nanosleep", "getrusage",
    // These calls read facts about this process and machine.
    "getpid", "gettid", "getrlimit", "sysinfo", "uname", "getrandom",
    // LLVM asks for its position in its standard error, which is closed.
    "lseek"};

constexpr scmp_arg_cmp equals(unsigned argument, uint64_t value) {
  return {argument, SCMP_CMP_EQ, value, 0};
}

constexpr scmp_arg_cmp has_bits(unsigned argument, uint64_t mask, uint64_t bits) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, bits};
}

// Makes a seccomp filter. It starts out allowing the system calls that any computation needs.
//
// Calls are given by name, and libseccomp looks their numbers up. SCMP_SYS() would take them from the
// kernel's headers, and gives a placeholder that matches nothing for a call that is newer than those.
class CallFilter {
 public:
  // `otherwise` is the action for a call that no rule matches.
  explicit CallFilter(uint32_t otherwise)
      : filter_(seccomp_init(otherwise), seccomp_release), failure_(filter_ ? 0 : -ENOMEM) {
    for (const char* call : always_allowed) allow(call);
    allow("sched_getaffinity", {equals(0, 0)});
    // A filter cannot inspect the flags of clone3. This error makes the C library fall back to clone.
    rule(SCMP_ACT_ERRNO(ENOSYS), "clone3");
    // A call that is denied while SIGSYS is blocked kills the process, and so cannot be named. The C library
    // blocks all signals while it starts a thread. So a call that would block any succeeds and does nothing.
    allow("rt_sigprocmask", {equals(0, SIG_UNBLOCK)});
    for (const int how : {SIG_BLOCK, SIG_SETMASK})
      rule(SCMP_ACT_ERRNO(0), "rt_sigprocmask", {equals(0, how)});
  }

  void rule(uint32_t action, const char* call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    if (failure_ != 0) return;
    const int number = seccomp_syscall_resolve_name(call);
    failure_ = number == __NR_SCMP_ERROR ? -ENOSYS
                                         : seccomp_rule_add_array(filter_.get(), action, number,
                                                                  conditions.size(), conditions.begin());
    if (failure_ != 0) failed_call_ = call;
  }

  void allow(const char* call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    rule(SCMP_ACT_ALLOW, call, conditions);
  }

  // Applies the filter, or returns the first failure of any step so far.
  Result<> load() {
    if (failed_call_ != nullptr)
      return system_failure(std::string("libseccomp takes no rule for the call ") + failed_call_, -failure_);
    if (failure_ == 0) failure_ = seccomp_load(filter_.get());
    if (failure_ != 0) return system_failure("cannot load a seccomp filter", -failure_);
    return {};
  }

 private:
  std::unique_ptr<void, decltype(&seccomp_release)> filter_;
  int failure_;
  const char* failed_call_ = nullptr;
};

void handle_denied_calls(void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
}

void on_denied_call(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int call = info->si_syscall;
  if (call == SYS_write || call == SYS_writev) decline("the compiler wants to print");
  report_denied_call(static_cast<uint64_t>(call));
}

// The warm parent's filter still holds, and keeps clone() from making namespaces.
void allow_forking(CallFilter& filter) {
  for (const char* call : {"clone", "wait4", "getppid", "close", "dup2", "dup3", "seccomp"})
    filter.allow(call);
  filter.allow("recvmsg", {equals(0, worker_socket)});
  filter.allow("sendmsg", {equals(0, worker_socket)});
  filter.allow("prctl", {equals(0, PR_SET_PDEATHSIG)});
  filter.allow("prctl", {equals(0, PR_SET_NO_NEW_PRIVS)});
}

Result<> confine_reading(const std::string& folder) {
  const uint64_t withheld = landlock::every_access;
  const Descriptor rules(
      static_cast<int>(syscall(landlock::create_ruleset_call, &withheld, sizeof withheld, 0)));
  bool confined = static_cast<bool>(rules);
  for (const char* path : {folder.c_str(), "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache"}) {
    const Descriptor place(open(path, O_PATH | O_CLOEXEC));
    const landlock::PathRule rule{landlock::read_file_access, place.get()};
    if (confined && place)
      confined = syscall(landlock::add_rule_call, rules.get(), landlock::PathRule::kind, &rule, 0) == 0;
  }
  if (confined && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      syscall(landlock::restrict_self_call, rules.get(), 0) == 0)
    return {};
  return system_failure("cannot confine the toolkit with Landlock", errno);
}

// This is indexed by the number of the system call.
std::bitset<1024> denied_calls;

// The call fails as if it were not permitted, since a library may well go on without it.
void note_denied_call(int /*signal*/, siginfo_t* info, void* context) {
  if (static_cast<size_t>(info->si_syscall) < denied_calls.size()) denied_calls[info->si_syscall] = true;
  mcontext_t& registers = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__aarch64__)
  registers.regs[0] = -EPERM;
#else
  registers.gregs[REG_RAX] = -EPERM;
#endif
}

// The parent's workers inherit this filter, and add their own.
Result<> confine_calls() {
  handle_denied_calls(note_denied_call);
  CallFilter filter(SCMP_ACT_TRAP);
  for (const char* call : {"read", "write", "pread64", "pwrite64", "close", "dup2", "dup3", "fstat", "stat",
                           "newfstatat", "wait4", "getppid", "rt_sigaction", "seccomp"}) {
    filter.allow(call);
  }
  // Files may be opened for reading only.
  filter.allow("openat", {has_bits(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
  filter.allow("recvmsg", {equals(0, worker_socket)});
  filter.allow("recvfrom", {equals(0, worker_socket)});
  filter.allow("sendmsg", {equals(0, worker_socket)});
  filter.allow("prlimit64", {equals(0, 0)});
  filter.allow("prctl", {equals(0, PR_SET_PDEATHSIG)});
  filter.allow("prctl", {equals(0, PR_SET_NAME)});
  filter.allow("prctl", {equals(0, PR_SET_NO_NEW_PRIVS)});
  // A child may not enter a new namespace, or become the child of another process.
  constexpr uint64_t forbidden_flags = CLONE_PARENT | CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID |
                                       CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP;
  filter.allow("clone", {has_bits(0, forbidden_flags, 0)});
  return filter.load();
}

}  // namespace

Result<> set_limits(uint64_t memory_limit) {
  rlimit address_space{};
  getrlimit(RLIMIT_AS, &address_space);
  const rlim_t limit = std::min<rlim_t>(memory_limit, address_space.rlim_max);
  address_space = {limit, limit};
  const rlimit none{0, 0};
  if (setrlimit(RLIMIT_AS, &address_space) != 0 || setrlimit(RLIMIT_CORE, &none) != 0) {
    return system_failure("cannot limit the worker", errno);
  }
  return {};
}

Result<> enter_sandbox(bool may_fork) {
  handle_denied_calls(on_denied_call);
  CallFilter filter(SCMP_ACT_TRAP);
  filter.allow("read", {equals(0, worker_socket)});
  filter.allow("write", {equals(0, worker_socket)});
  filter.allow("recvfrom", {equals(0, worker_socket)});
  filter.allow("prctl", {equals(0, PR_SET_NAME)});
  // LLVM looks at its standard error, which is closed.
  filter.allow("fstat", {equals(0, STDERR_FILENO)});
  // The worker may read any of its own limits, and raise those of the stack and of processor time, as NVRTC
  // does.
  filter.allow("prlimit64", {equals(0, 0), equals(1, RLIMIT_CPU)});
  filter.allow("prlimit64", {equals(0, 0), equals(2, 0)});
  filter.allow("prlimit64", {equals(0, 0), equals(1, RLIMIT_STACK)});
  if (may_fork) {
    allow_forking(filter);
  } else {
    // The worker may start threads, but not processes.
    filter.allow("clone", {has_bits(0, CLONE_THREAD, CLONE_THREAD)});
  }
  // This call succeeds and does nothing. Otherwise NVRTC would catch SIGTERM and report it as an error in the
  // source.
  filter.rule(SCMP_ACT_ERRNO(0), "rt_sigaction");
  return filter.load();
}

std::string calls_denied_to_parent() {
  std::string names;
  for (size_t number = 0; number < denied_calls.size(); ++number) {
    if (!denied_calls[number]) continue;
    names += (names.empty() ? "" : ", ") + system_call_name(static_cast<int>(number));
  }
  return names;
}

Result<> confine_parent(const std::string& folder, bool is_trusted) {
  if (auto confined = confine_reading(folder); !confined && !is_trusted) return confined;
  return confine_calls();
}

}  // namespace kcache::core
