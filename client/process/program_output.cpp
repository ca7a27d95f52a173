#include "client/process/program_output.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os/descriptor.hpp"
#include "common/os/spawn.hpp"

namespace kcache::core {

Result<std::string> output_of(const std::vector<std::string>& command) {
  // A pipe would stay open for as long as any child lives that another thread forks meanwhile.
  const Descriptor file(memfd_create("kcache-output", MFD_CLOEXEC));
  if (!file) return system_failure("cannot run " + command[0], errno);
  const auto child = spawn(command, {.descriptors = {{STDOUT_FILENO, file.get()}}});
  if (!child) return child.error();

  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(*child, &status, 0)) != *child)
    return system_failure("cannot wait for " + command[0], errno);
  if (status != 0) return Error{ErrorCode::io, command[0] + " has failed"};
  std::string output;
  if (lseek(file.get(), 0, SEEK_SET) != 0 || !read_to_end(file.get(), output))
    return system_failure("cannot read the output of " + command[0], errno);
  return output;
}

}  // namespace kcache::core
