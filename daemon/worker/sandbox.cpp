#include "daemon/worker/sandbox.hpp"

#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <initializer_list>
#include <memory>

#include "common/tools/daemon_link.hpp"
#include "daemon/worker/call_filter.hpp"

namespace kcache::core {
namespace {

void on_denied_call(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int call = info->si_syscall;
  if (call == SYS_write || call == SYS_writev) decline("the compiler wants to print");
  report_denied_call(static_cast<uint64_t>(call));
}

// The warm parent's filter still holds, and keeps clone() from making namespaces.
void allow_forking(CallFilter& filter) {
  constexpr auto equals = CallFilter::equals;
  for (const char* call : {"clone", "wait4", "getppid", "close", "dup2", "dup3", "seccomp"})
    filter.allow(call);
  filter.allow("recvmsg", {equals(0, worker_socket)});
  filter.allow("sendmsg", {equals(0, worker_socket)});
  filter.allow("prctl", {equals(0, PR_SET_PDEATHSIG)});
  filter.allow("prctl", {equals(0, PR_SET_NO_NEW_PRIVS)});
}

Result<> load_filter(bool may_fork) {
  constexpr auto equals = CallFilter::equals;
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
    filter.allow("clone", {CallFilter::has_bits(0, CLONE_THREAD, CLONE_THREAD)});
  }
  // This call succeeds and does nothing. Otherwise NVRTC would catch SIGTERM and report it as an error in the
  // source.
  filter.rule(SCMP_ACT_ERRNO(0), "rt_sigaction");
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
  struct sigaction action {};
  action.sa_sigaction = on_denied_call;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);
  return load_filter(may_fork);
}

}  // namespace kcache::core
