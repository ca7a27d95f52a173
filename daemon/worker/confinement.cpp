#include "daemon/worker/confinement.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <bitset>
#include <csignal>

#include "common/os/linux_interfaces.hpp"
#include "common/os/sandbox_support.hpp"
#include "common/tools/worker_messages.hpp"
#include "daemon/worker/call_filter.hpp"

namespace kcache::core {
namespace {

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
  constexpr auto equals = CallFilter::equals;
  struct sigaction action {};
  action.sa_sigaction = note_denied_call;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSYS, &action, nullptr);

  CallFilter filter(SCMP_ACT_TRAP);
  for (const char* call : {"read", "write", "pread64", "pwrite64", "close", "dup2", "dup3", "fstat", "stat",
                           "newfstatat", "wait4", "getppid", "rt_sigaction", "seccomp"}) {
    filter.allow(call);
  }
  // Files may be opened for reading only.
  filter.allow("openat", {CallFilter::has_bits(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)});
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
  filter.allow("clone", {CallFilter::has_bits(0, forbidden_flags, 0)});
  return filter.load();
}

}  // namespace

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
