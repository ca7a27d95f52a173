#include "daemon/worker/call_filter.hpp"

#include <cerrno>
#include <cstdlib>

namespace kcache::core {
namespace {

constexpr int always_allowed[] = {
    // These calls manage memory.
    SCMP_SYS(brk), SCMP_SYS(mmap), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(mprotect), SCMP_SYS(madvise),
    // These calls run and end threads.
    SCMP_SYS(futex), SCMP_SYS(set_robust_list), SCMP_SYS(rseq), SCMP_SYS(sched_yield),
    SCMP_SYS(sched_get_priority_max), SCMP_SYS(sched_get_priority_min), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall), SCMP_SYS(exit), SCMP_SYS(exit_group),
    // These calls read clocks and sleep.
    SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(time), SCMP_SYS(clock_nanosleep),
    SCMP_SYS(nanosleep), SCMP_SYS(getrusage),
    // These calls read facts about this process and machine.
    SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getrlimit), SCMP_SYS(sysinfo), SCMP_SYS(uname),
    SCMP_SYS(getrandom),
    // LLVM asks for its position in its standard error, which is closed.
    SCMP_SYS(lseek)};

}  // namespace

CallFilter::CallFilter(uint32_t otherwise)
    : filter_(seccomp_init(otherwise), seccomp_release), failure_(filter_ ? 0 : -ENOMEM) {
  for (const int call : always_allowed) allow(call);
  allow(SCMP_SYS(sched_getaffinity), {equals(0, 0)});
  // A filter cannot inspect the flags of clone3. This error makes the C library fall back to clone.
  rule(SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3));
}

void CallFilter::rule(uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions) {
  if (failure_ == 0)
    failure_ = seccomp_rule_add_array(filter_.get(), action, call, conditions.size(), conditions.begin());
}

Result<> CallFilter::load() {
  if (failure_ == 0) failure_ = seccomp_load(filter_.get());
  if (failure_ != 0) return system_failure("cannot load a seccomp filter", -failure_);
  return {};
}

}  // namespace kcache::core
