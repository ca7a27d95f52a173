#include "common/os/spawn.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>

#include <cerrno>
#include <csignal>

#include "common/os/shared_library.hpp"

namespace kcache::core {

Result<pid_t> spawn(const std::vector<std::string>& command, const SpawnOptions& options) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const auto& [theirs, ours] : options.descriptors) {
    // A standard descriptor is inherited anyway, and may be closed.
    if (theirs != ours || ours > STDERR_FILENO) posix_spawn_file_actions_adddup2(&actions, ours, theirs);
  }
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (!options.descriptors.contains(standard))
      posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR, 0);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  constexpr short apart = POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP;
  posix_spawnattr_setflags(&attributes, options.is_apart ? apart : short{POSIX_SPAWN_SETSIGMASK});
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);

  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, arguments.front(), &actions, &attributes, const_cast<char**>(arguments.data()),
                   const_cast<char**>(options.environment));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return process_failure("cannot run " + command.front(), failure);
  return child;
}

Error process_failure(const std::string& what, int error_number) {
  if (error_number != EAGAIN) return system_failure(what, error_number);
  rlimit limit{};
  getrlimit(RLIMIT_NPROC, &limit);
  const std::string value = limit.rlim_cur == RLIM_INFINITY ? "unlimited" : std::to_string(limit.rlim_cur);
  return {ErrorCode::io, what + ": there are too many processes for ulimit -u, which is " + value +
                             ", or for the cgroup's pids.max"};
}

}  // namespace kcache::core
