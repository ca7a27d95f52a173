#include "daemon/worker/sandbox.hpp"

#include <sched.h>
#include <seccomp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <initializer_list>
#include <memory>

#include "daemon/worker/daemon_link.hpp"

namespace kcache::core {
namespace {

constexpr int always_allowed[] = {
    // Memory.
    SCMP_SYS(brk), SCMP_SYS(mmap), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(mprotect), SCMP_SYS(madvise),
    // Threads.
    SCMP_SYS(futex), SCMP_SYS(set_robust_list), SCMP_SYS(rseq), SCMP_SYS(sched_yield),
    SCMP_SYS(sched_get_priority_max), SCMP_SYS(sched_get_priority_min), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall), SCMP_SYS(exit), SCMP_SYS(exit_group),
    // Time.
    SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(time), SCMP_SYS(clock_nanosleep),
    SCMP_SYS(getrusage),
    // Facts about this process and machine.
    SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(getrlimit), SCMP_SYS(sysinfo), SCMP_SYS(uname),
    SCMP_SYS(getrandom),
    // LLVM asks where it is in its standard error, which is closed.
    SCMP_SYS(lseek)};

constexpr scmp_arg_cmp equals(unsigned argument, uint64_t value) {
  return {argument, SCMP_CMP_EQ, value, 0};
}

void on_denied_call(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int call = info->si_syscall;
  if (call == SCMP_SYS(write) || call == SCMP_SYS(writev) || call == SCMP_SYS(newfstatat) ||
      call == SCMP_SYS(fstat)) {
    decline("the compiler wants to print");
  }
  char digits[16];
  const char* end = std::to_chars(std::begin(digits), std::end(digits), call).ptr;
  decline("the compiler made a system call that workers may not: number ",
          {digits, static_cast<size_t>(end - digits)});
}

Result<> set_limits(uint64_t memory_limit) {
  const auto statm = read_file("/proc/self/statm");
  if (!statm) return statm.error();
  uint64_t pages = 0;
  std::from_chars(statm->data(), statm->data() + statm->size(), pages);
  rlimit address_space{};
  getrlimit(RLIMIT_AS, &address_space);
  const rlim_t most =
      std::min<rlim_t>(pages * static_cast<uint64_t>(getpagesize()) + memory_limit, address_space.rlim_max);
  address_space = {most, most};
  const rlimit none{0, 0};
  if (setrlimit(RLIMIT_AS, &address_space) != 0 || setrlimit(RLIMIT_CORE, &none) != 0) {
    return system_failure("cannot limit the worker", errno);
  }
  return {};
}

Result<> load_filter() {
  const std::unique_ptr<void, decltype(&seccomp_release)> filter(seccomp_init(SCMP_ACT_TRAP),
                                                                 seccomp_release);
  int failure = filter ? 0 : -ENOMEM;
  const auto rule = [&](uint32_t action, int call, std::initializer_list<scmp_arg_cmp> conditions = {}) {
    if (failure != 0) return;
    failure = seccomp_rule_add_array(filter.get(), action, call, conditions.size(), conditions.begin());
  };
  for (const int call : always_allowed) rule(SCMP_ACT_ALLOW, call);
  rule(SCMP_ACT_ALLOW, SCMP_SYS(read), {equals(0, worker_socket)});
  rule(SCMP_ACT_ALLOW, SCMP_SYS(write), {equals(0, worker_socket)});
  rule(SCMP_ACT_ALLOW, SCMP_SYS(sched_getaffinity), {equals(0, 0)});
  rule(SCMP_ACT_ALLOW, SCMP_SYS(tgkill), {equals(0, static_cast<uint64_t>(getpid()))});
  // Its own limits: reading any, and raising that of the stack, as NVRTC does.
  rule(SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), {equals(0, 0), equals(2, 0)});
  rule(SCMP_ACT_ALLOW, SCMP_SYS(prlimit64), {equals(0, 0), equals(1, RLIMIT_STACK)});
  // Threads but no processes. The flags of clone3 are out of a filter's sight, so libc must use clone.
  rule(SCMP_ACT_ALLOW, SCMP_SYS(clone), {{0, SCMP_CMP_MASKED_EQ, CLONE_THREAD, CLONE_THREAD}});
  rule(SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3));
  // Succeeds and does nothing. NVRTC would catch SIGTERM and report it as an error in the source.
  rule(SCMP_ACT_ERRNO(0), SCMP_SYS(rt_sigaction));
  if (failure == 0) failure = seccomp_load(filter.get());
  if (failure != 0) return system_failure("cannot load the worker's seccomp filter", -failure);
  return {};
}

}  // namespace

Result<> enter_sandbox(uint64_t memory_limit) {
  if (auto limited = set_limits(memory_limit); !limited) return limited;
  struct sigaction action {};
  action.sa_sigaction = on_denied_call;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
  return load_filter();
}

}  // namespace kcache::core
