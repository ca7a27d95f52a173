#include "client/process/supervisor.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

// Tells whether a signal was sent to the whole process group. Such a signal reaches the command directly and
// must not be forwarded, but it looks like any other. This class therefore forks one more member of the
// group, which keeps the signals blocked and reports whether it has received the same one. The kernel signals
// a group's newest members first, so that process has the signal before this one does.
//
// The signals must be blocked before it is created.
class GroupSignalDetector {
 public:
  GroupSignalDetector() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return;
    socket_ = Descriptor(ends[0]);
    const Descriptor other(ends[1]);
    pid_ = fork();
    if (pid_ == 0) watch(other.get());
  }
  GroupSignalDetector(const GroupSignalDetector&) = delete;
  GroupSignalDetector& operator=(const GroupSignalDetector&) = delete;
  ~GroupSignalDetector() {
    if (pid_ <= 0) return;
    if (kill(pid_, SIGKILL) == 0) waitpid(pid_, nullptr, 0);
  }

  // Returns true if the forked process has this signal pending, and clears it there.
  bool take_signal(int number) const {
    if (send(socket_.get(), &number, sizeof number, MSG_NOSIGNAL) <= 0) return false;
    int answer = 0;
    if (recv(socket_.get(), &answer, sizeof answer, 0) <= 0) return false;
    return answer == number;
  }

 private:
  [[noreturn]] static void watch(int socket) {
    // A pipe that this process kept open would hide from the command that its reader has gone.
    dup2(socket, STDIN_FILENO);
    close_descriptors_from(STDIN_FILENO + 1);
    // The process changes its name, so that a signal sent to "cachectl" by name does not look like one to the
    // group.
    prctl(PR_SET_NAME, "signal-witness");
    for (int number = 0; recv(STDIN_FILENO, &number, sizeof number, 0) > 0;) {
      sigset_t asked;
      sigemptyset(&asked);
      sigaddset(&asked, number);
      const timespec now{};
      const int taken = sigtimedwait(&asked, nullptr, &now);
      send(STDIN_FILENO, &taken, sizeof taken, MSG_NOSIGNAL);
    }
    _exit(0);
  }

  Descriptor socket_;
  pid_t pid_ = 0;
};

}  // namespace

Result<int> supervise(const std::function<int()>& execute) {
  sigset_t passed;
  sigset_t usual;
  sigfillset(&passed);
  // The shell must see this process stop, so the signals of job control stay unblocked.
  for (const int number : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&passed, number);
  sigprocmask(SIG_BLOCK, &passed, &usual);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = fork();
  const int cause = errno;
  if (child <= 0) {
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &usual, nullptr);
    if (child < 0) return system_failure("cannot start a process", cause);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    _exit(execute());
  }
  const GroupSignalDetector detector;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) != child) {
    const int number = sigwaitinfo(&passed, nullptr);
    if (number <= 0 || number == SIGCHLD) continue;
    const bool was_sent_to_group = detector.take_signal(number);
    const bool child_has_it = was_sent_to_group && getpgid(child) == getpgrp();
    if (!child_has_it) kill(child, number);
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
  // If the signal has not ended this process, it exits with the status that a shell gives for that signal.
  constexpr int signal_status_base = 128;
  return signal_status_base + WTERMSIG(status);
}

}  // namespace kcache::core
