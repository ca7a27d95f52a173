#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "client/pool/client_pool.hpp"
#include "client/process/background.hpp"
#include "client/process/cancellation.hpp"
#include "client/transport/grpc_connection.hpp"
#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/install_layout.hpp"
#include "common/os/spawn.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

// This is longer than the command itself waits for the daemon.
constexpr std::chrono::seconds command_timeout(40);
constexpr int poll_interval_ms = 1;
constexpr size_t max_error_text_bytes = 4096;

}  // namespace

Result<> start_daemon_by_command(const std::string& socket) {
  auto errors = make_pipe();
  if (!errors) return errors.error();
  const auto installed = installed_with_library(Folder::bin, "cachectl");
  // The temporary Descriptor closes this process's write end as soon as the child has been spawned.
  const auto started =
      spawn({installed ? *installed : "cachectl", "start", "--", "--lazy-toolkits"},
            {.descriptors = {{STDERR_FILENO, Descriptor(std::move(errors->writing)).get()}}});
  if (!started) return started.error();
  const pid_t child = *started;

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
  if ((wait_for(errors->reading.get(), POLLIN, {}) & POLLIN) != 0) {
    error_text.resize(max_error_text_bytes);
    const ssize_t count = read(errors->reading.get(), error_text.data(), error_text.size());
    error_text.resize(count > 0 ? static_cast<size_t>(count) : 0);
  }
  if (reaped == child && status == 0) return {};
  // The status is lost if the program ignores SIGCHLD, or reaps all its children itself.
  if (reaped != child && connect_to(socket, silence_limit)) return {};
  return Error{ErrorCode::unreachable,
               error_text.empty() ? "\"cachectl start\" failed" : std::string(trimmed(error_text))};
}

}  // namespace kcache::core
