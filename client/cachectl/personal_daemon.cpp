#include "client/cachectl/personal_daemon.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <thread>

#include "client/endpoints.hpp"
#include "client/grpc_connection.hpp"
#include "common/file_lock.hpp"
#include "common/install_layout.hpp"
#include "common/nvrtc.hpp"
#include "common/text.hpp"
#include "common/units.hpp"
#include "common/unix_socket.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds start_timeout(30);
constexpr std::chrono::milliseconds poll_period(10);

bool is_listening(const std::string& socket) {
  return static_cast<bool>(connect_to(socket, silence_limit));
}

// Runs the command as an orphan in a session of its own, with none of this process's descriptors.
// The result is a pipe that reads as ended once it has exited.
Result<Descriptor> spawn_detached(const std::vector<std::string>& command, int log) {
  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return system_failure("cannot make a pipe", errno);
  Descriptor exited(ends[0]);
  const Descriptor alive(ends[1]);
  const long most_descriptors = sysconf(_SC_OPEN_MAX);

  const pid_t child = fork();
  if (child < 0) return system_failure("cannot start " + command.front(), errno);
  if (child == 0) {
    if (setsid() < 0 || fork() != 0) _exit(0);
    // Copied upwards first, in case this process had closed its standard descriptors.
    const int nothing = open("/dev/null", O_RDONLY);
    const int kept[] = {fcntl(nothing, F_DUPFD, 4), fcntl(log, F_DUPFD, 4), fcntl(log, F_DUPFD, 4),
                        fcntl(alive.get(), F_DUPFD, 4)};
    for (int number = 0; number < 4; ++number) dup2(kept[number], number);
    if (close_range(4, ~0U, 0) != 0) {
      for (int number = 4; number < most_descriptors; ++number) close(number);
    }
    execv(arguments.front(), const_cast<char**>(arguments.data()));
    _exit(127);
  }
  TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  return exited;
}

Result<bool> launch(const std::vector<std::string>& command, const std::string& socket,
                    const std::string& log_path, Clock::time_point deadline) {
  std::error_code error;
  if (fs::file_size(log_path, error) > mebibyte && !error) fs::remove(log_path, error);
  const Descriptor log(open(log_path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log) {
    const int cause = errno;
    return system_failure("cannot write " + log_path, cause);
  }
  const off_t log_start = lseek(log.get(), 0, SEEK_END);
  const auto exited = spawn_detached(command, log.get());
  if (!exited) return exited.error();
  while (Clock::now() < deadline) {
    if (is_listening(socket)) return true;
    if (wait_for(exited->get(), POLLIN, poll_period) == 0) continue;
    std::string said;
    if (lseek(log.get(), log_start, SEEK_SET) >= 0) read_to_end(log.get(), said);
    constexpr std::string_view marker = "error: ";
    if (const size_t at = said.rfind(marker); at != std::string::npos) said.erase(0, at + marker.size());
    return Error{ErrorCode::io,
                 "kcached did not start: " + std::string(trimmed(said.substr(0, said.find('\n'))))};
  }
  return Error{ErrorCode::io,
               "kcached has not started after " + format_duration(start_timeout) + ". See " + log_path};
}

}  // namespace

Result<std::vector<std::string>> personal_command(const std::string& socket,
                                                  const std::vector<std::string>& flags) {
  if (const auto address = socket_address(socket); !address) return address.error();
  const auto kcached = installed_file(Folder::bin, "kcached");
  const auto store = kcached ? personal_store() : kcached.error();
  if (!store) return store.error();
  std::error_code error;
  if (fs::create_directories(*store, error)) fs::permissions(*store, fs::perms::owner_all, error);
  if (error) return system_failure("cannot create " + *store, error.value());
  std::vector<std::string> command{*kcached,  "--socket", fs::absolute(socket, error),
                                   "--store", *store,     "--idle-exit",
                                   "3h",      "--adopt",  "anyone"};
  // Flags override a config file, so the file gets the last word on what is only a default here.
  if (std::any_of(flags.begin(), flags.end(),
                  [](const std::string& flag) { return flag.starts_with("--config"); }))
    command.resize(5);
  command.insert(command.end(), flags.begin(), flags.end());

  return command;
}

Result<bool> start_personal_daemon(const std::string& socket, const std::vector<std::string>& flags) {
  const auto command = personal_command(socket, flags);
  const auto store = command ? personal_store() : command.error();
  if (!store) return store.error();
  const auto deadline = Clock::now() + start_timeout;
  for (;; std::this_thread::sleep_for(poll_period)) {
    const auto turn = FileLock::acquire(*store + "/start.lock");
    if (is_listening(socket)) return false;
    if (turn) return launch(*command, socket, *store + "/kcached.log", deadline);
    if (turn.error().code != ErrorCode::busy || Clock::now() > deadline) return turn.error();
  }
}

CacheClient make_client(bool fallback) {
  return CacheClient({{}, fallback, [](const std::string& socket) {
                        const auto started = start_personal_daemon(socket, {});
                        return started ? Result<>() : started.error();
                      }});
}

}  // namespace kcache::core
