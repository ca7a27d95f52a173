#include "client/cachectl/supervisor.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "client/cachectl/report.hpp"
#include "common/descriptor.hpp"
#include "common/shared_library.hpp"

namespace kcache::core {
namespace {

// A signal to the whole process group reaches the command by itself, but looks like any other. So one more
// process stands in the group with the signals blocked, and says whether it has had one too. The kernel
// signals a group's newest members first.
class Witness {
 public:
  Witness() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return;
    socket_ = Descriptor(ends[0]);
    const Descriptor other(ends[1]);
    pid_ = fork();
    if (pid_ == 0) watch(other.get());
  }
  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() {
    if (pid_ > 0 && kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  bool has_had(int number) const {
    int answer = 0;
    return send(socket_.get(), &number, sizeof number, MSG_NOSIGNAL) > 0 &&
           recv(socket_.get(), &answer, sizeof answer, 0) > 0 && answer == number;
  }

 private:
  [[noreturn]] void watch(int socket) {
    socket_ = Descriptor();
    // Not "cachectl", which someone may signal by name.
    prctl(PR_SET_NAME, "signal-witness");
    for (int number = 0; recv(socket, &number, sizeof number, 0) > 0;) {
      sigset_t asked;
      sigemptyset(&asked);
      sigaddset(&asked, number);
      const timespec now{};
      const int taken = sigtimedwait(&asked, nullptr, &now);
      send(socket, &taken, sizeof taken, MSG_NOSIGNAL);
    }
    _exit(0);
  }

  Descriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace

int become(const std::vector<std::string>& command) {
  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  execvp(arguments[0], const_cast<char**>(arguments.data()));
  const int cause = errno;
  print_note(system_failure("cannot run " + command[0], cause).message);
  return cause == ENOENT ? 127 : 126;
}

Result<int> supervise(const std::vector<std::string>& command) {
  sigset_t passed;
  sigset_t usual;
  sigfillset(&passed);
  // The shell must see this process stop.
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&passed, number);
  sigprocmask(SIG_BLOCK, &passed, &usual);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  if (child < 0) return system_failure("cannot run " + command[0], errno);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &usual, nullptr);
    _exit(become(command));
  }
  const Witness witness;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    const int number = sigwaitinfo(&passed, nullptr);
    if (number > 0 && number != SIGCHLD && (!witness.has_had(number) || getpgid(child) != getpgrp()))
      kill(child, number);
  }
  return status;
}

int end_like(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const rlimit none{0, 0};
  setrlimit(RLIMIT_CORE, &none);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, WTERMSIG(status));
  std::signal(WTERMSIG(status), SIG_DFL);
  raise(WTERMSIG(status));
  sigprocmask(SIG_UNBLOCK, &fatal, nullptr);
  return 128 + WTERMSIG(status);
}

}  // namespace kcache::core
