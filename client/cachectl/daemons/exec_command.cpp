#include "client/cachectl/daemons/exec_command.hpp"

#include <unistd.h>

#include "client/cachectl/output/report.hpp"
#include "client/process/supervisor.hpp"
#include "common/os/shared_library.hpp"

namespace kcache::core {

int exec_command(const std::vector<std::string>& command) {
  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  execvp(arguments[0], const_cast<char**>(arguments.data()));
  const int cause = errno;
  print_note(system_failure("cannot run " + command[0], cause).message);
  return cause == ENOENT ? exit_command_not_found : exit_command_not_executable;
}

}  // namespace kcache::core
