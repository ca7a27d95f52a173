#include "daemon/worker/forking.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "common/tools/worker_messages.hpp"

namespace kcache::core {
namespace {

void put_sockets_in_place(std::vector<Descriptor> attached) {
  close(snapshot_socket);
  for (size_t index = 0; index < attached.size(); ++index) {
    if (dup2(attached[index].get(), worker_socket + static_cast<int>(index)) < 0) _exit(EXIT_FAILURE);
  }
}

}  // namespace

pid_t fork_dependent() {
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have died before the line above took effect.
  if (getppid() != parent) _exit(EXIT_FAILURE);
  return 0;
}

NewWorker serve_commands() {
  // This occupies the numbers up to a worker's second socket, so that no received descriptor gets one of
  // them.
  for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, snapshot_socket})
    dup2(worker_socket, number);
  for (;;) {
    std::vector<Descriptor> attached;
    const std::string packet = receive_packet(worker_socket, &attached);
    ParentCommand command;
    if (packet.size() != sizeof command) _exit(EXIT_SUCCESS);
    std::memcpy(&command, packet.data(), sizeof command);

    int64_t reply = -EMFILE;
    if (command.worker > 0) {
      int status = 0;
      waitpid(static_cast<pid_t>(command.worker), &status, 0);
      reply = status;
    } else if (!attached.empty()) {
      const pid_t worker = fork_dependent();
      reply = worker >= 0 ? worker : -errno;
      if (worker == 0) {
        const NewWorker born{command.memory_limit, attached.size() > 1, command.is_spare != 0};
        put_sockets_in_place(std::move(attached));
        for (const int other : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(other);
        return born;
      }
    }
    attached.clear();
    send_packet(worker_socket, bytes_of(reply));
  }
}

}  // namespace kcache::core
