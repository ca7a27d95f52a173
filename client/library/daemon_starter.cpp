#include "client/library/daemon_starter.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/transport/grpc_connection.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/install_layout.hpp"
#include "common/os/process_failure.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

// This is longer than the command itself waits for the daemon.
constexpr std::chrono::seconds command_timeout(40);
constexpr int poll_interval_ms = 5;
constexpr size_t max_error_text_bytes = 4096;

std::string find_cachectl() {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_cachectl), &self) == 0) return "cachectl";
  const auto installed = installed_file(Folder::bin, "cachectl", Folder::lib, self.dli_fname);
  return installed ? *installed : "cachectl";
}

int spawn(pid_t& child, const std::string& program, int errors) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  const char* arguments[] = {program.c_str(), "start", nullptr};
  const int failure =
      posix_spawnp(&child, program.c_str(), &actions, &attributes, const_cast<char**>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

}  // namespace

Result<> start_daemon_by_command(const std::string& socket) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return system_failure("cannot make a pipe", errno);
  const Descriptor errors(ends[0]);
  const std::string program = find_cachectl();
  pid_t child = 0;
  // The temporary Descriptor closes this process's write end as soon as the child has been spawned.
  const int failure = spawn(child, program, Descriptor(ends[1]).get());
  if (failure != 0) return process_failure("cannot run " + program, failure);

  // The command prints nothing unless it fails. A child that another thread has forked may hold the pipe
  // open, so this waits for the command to exit and not for the pipe to close.
  const auto deadline = std::chrono::steady_clock::now() + command_timeout;
  std::string error_text;
  int status = 0;
  pid_t reaped = 0;
  while ((reaped = waitpid(child, &status, WNOHANG)) == 0) {
    if (std::chrono::steady_clock::now() > deadline) kill(child, SIGKILL);
    if (CancelScope::is_cancelled()) {
      // The command goes on, and must still be reaped.
      static_cast<void>(start_thread([child] { waitpid(child, nullptr, 0); }));
      return CancelScope::error();
    }
    poll(nullptr, 0, poll_interval_ms);
  }
  if ((wait_for(errors.get(), POLLIN, {}) & POLLIN) != 0) {
    error_text.resize(max_error_text_bytes);
    const ssize_t count = read(errors.get(), error_text.data(), error_text.size());
    error_text.resize(count > 0 ? static_cast<size_t>(count) : 0);
  }
  if (reaped == child && status == 0) return {};
  // The status is lost if the program ignores SIGCHLD, or reaps all its children itself.
  if (reaped != child && connect_to(socket, silence_limit)) return {};
  return Error{ErrorCode::unreachable,
               error_text.empty() ? "\"cachectl start\" failed" : std::string(trimmed(error_text))};
}

}  // namespace kcache::core
