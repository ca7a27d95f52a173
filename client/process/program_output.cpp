#include "client/process/program_output.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os/descriptor.hpp"
#include "common/os/shared_library.hpp"

namespace kcache::core {

Result<std::string> output_of(const std::vector<std::string>& command) {
  // A pipe would stay open for as long as any child lives that another thread forks meanwhile.
  const Descriptor file(memfd_create("kcache-output", MFD_CLOEXEC));
  if (!file) return system_failure("cannot run " + command[0], errno);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, file.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  pid_t child = 0;
  const int failure =
      posix_spawn(&child, arguments[0], &actions, nullptr, const_cast<char**>(arguments.data()), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) return system_failure("cannot run " + command[0], failure);

  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child)
    return system_failure("cannot wait for " + command[0], errno);
  if (status != 0) return Error{ErrorCode::io, command[0] + " has failed"};
  std::string output;
  if (lseek(file.get(), 0, SEEK_SET) != 0 || !read_to_end(file.get(), output))
    return system_failure("cannot read the output of " + command[0], errno);
  return output;
}

}  // namespace kcache::core
