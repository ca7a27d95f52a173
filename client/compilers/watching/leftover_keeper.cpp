#include "client/compilers/watching/leftover_keeper.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <climits>
#include <csignal>

#include "common/tools/worker_messages.hpp"

namespace kcache::core {
namespace {

// What is printed now belongs to no compile, and is dropped.
void serve_leftovers(int watcher, const CallTaker& calls) {
  calls.resume_taken_call(watcher);
  pollfd ready[] = {{watcher, POLLIN, 0}, {STDOUT_FILENO, POLLIN, 0}, {STDERR_FILENO, POLLIN, 0}};
  while (ready[0].fd >= 0) {
    if (poll(ready, std::size(ready), -1) <= 0) continue;
    for (pollfd& one : ready) {
      char dropped[PIPE_BUF];
      if (one.fd == watcher && (one.revents & POLLIN) != 0) {
        static_cast<void>(calls.take(watcher, [](const SeenCall& /*call*/) { return Descriptor(); }));
      } else if (one.revents != 0 && (one.fd == watcher || read(one.fd, dropped, sizeof dropped) <= 0)) {
        one.fd = -1;
      }
    }
  }
}

}  // namespace

LeftoverKeeper::~LeftoverKeeper() {
  if (child_ > 0 && kill(child_, SIGKILL) == 0) waitpid(child_, nullptr, 0);
}

Result<> LeftoverKeeper::start(const CallTaker& calls, std::array<int, 2> pipes) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
    return system_failure("cannot make a socket", errno);
  socket_ = Descriptor(ends[0]);
  const Descriptor other(ends[1]);
  child_ = fork();
  if (child_ < 0) return system_failure("cannot start a process", errno);
  if (child_ > 0) return {};
  // The caller may wait for its streams to close, and the daemon for its connection.
  dup2(other.get(), STDIN_FILENO);
  dup2(pipes[0], STDOUT_FILENO);
  dup2(pipes[1], STDERR_FILENO);
  close_descriptors_from(STDERR_FILENO + 1);
  keep(calls);
}

void LeftoverKeeper::keep(const CallTaker& calls) noexcept {
  // A signal for the build's process group, or for "nvcc" by name, is not meant for what has left the build.
  setsid();
  prctl(PR_SET_NAME, "kcache-keeper");
  std::vector<Descriptor> attached;
  for (std::string packet; !(packet = receive_packet(STDIN_FILENO, &attached)).empty();) {
    for (const int pipe : {STDOUT_FILENO, STDERR_FILENO}) {
      if (packet == std::to_string(pipe)) close(pipe);
    }
  }
  if (!attached.empty()) serve_leftovers(attached.front().get(), calls);
  { const TemporaryFolder removed = std::move(folder_); }
  _exit(0);
}

void LeftoverKeeper::share(const Descriptor& watcher) const {
  send_packet(socket_.get(), "watcher", {watcher.get()});
}

void LeftoverKeeper::close_pipe(int descriptor) const {
  send_packet(socket_.get(), std::to_string(descriptor), {});
}

void LeftoverKeeper::hand_over() {
  child_ = 0;
  folder_.release();
  socket_ = {};
}

}  // namespace kcache::core
