#include "daemon/worker/call_filter.hpp"

#include <cerrno>
#include <csignal>
#include <cstdlib>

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

}  // namespace

CallFilter::CallFilter(uint32_t otherwise)
    : filter_(seccomp_init(otherwise), seccomp_release), failure_(filter_ ? 0 : -ENOMEM) {
  for (const char* call : always_allowed) allow(call);
  allow("sched_getaffinity", {equals(0, 0)});
  // A filter cannot inspect the flags of clone3. This error makes the C library fall back to clone.
  rule(SCMP_ACT_ERRNO(ENOSYS), "clone3");
  // A call that is denied while SIGSYS is blocked kills the process, and so cannot be named. The C library
  // blocks all signals while it starts a thread. So a call that would block any succeeds and does nothing.
  allow("rt_sigprocmask", {equals(0, SIG_UNBLOCK)});
  for (const int how : {SIG_BLOCK, SIG_SETMASK}) rule(SCMP_ACT_ERRNO(0), "rt_sigprocmask", {equals(0, how)});
}

void CallFilter::rule(uint32_t action, const char* call, std::initializer_list<scmp_arg_cmp> conditions) {
  if (failure_ != 0) return;
  const int number = seccomp_syscall_resolve_name(call);
  failure_ = number == __NR_SCMP_ERROR ? -ENOSYS
                                       : seccomp_rule_add_array(filter_.get(), action, number,
                                                                conditions.size(), conditions.begin());
  if (failure_ != 0) failed_call_ = call;
}

Result<> CallFilter::load() {
  if (failed_call_ != nullptr)
    return system_failure(std::string("libseccomp takes no rule for the call ") + failed_call_, -failure_);
  if (failure_ == 0) failure_ = seccomp_load(filter_.get());
  if (failure_ != 0) return system_failure("cannot load a seccomp filter", -failure_);
  return {};
}

}  // namespace kcache::core
