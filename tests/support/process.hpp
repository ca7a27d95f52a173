#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>

#include "common/os/descriptor.hpp"
#include "tests/support/scratch.hpp"

namespace kcache::testing {

struct Launch {
  Strings command;
  // The whole environment, but for the sanitisers' options and the limit of silence, which are inherited.
  std::map<std::string, std::string> environment = {};
  std::string directory = "/";
  // Needs root.
  std::optional<uid_t> user = {};
};

struct Finished {
  // 128 plus the number of a fatal signal.
  int status = 0;
  std::string out;
  std::string err;
};

// A child process. It is killed if it is still running when this goes, or when the test dies.
class Process {
 public:
  explicit Process(const Launch& launch);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void signal(int number) const;
  bool running();
  Finished wait();

  // So far.
  std::string err() const;

 private:
  Descriptor out_;
  Descriptor err_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

inline Finished run(const Launch& launch) {
  return Process(launch).wait();
}

std::map<pid_t, std::vector<pid_t>> children_by_parent();
std::vector<pid_t> children_of(pid_t parent);

// A line of /proc/PID/status, without its name and colon. Empty if the process has gone.
std::string status_field(pid_t process, const std::string& name);

// Throws if the program is not on this process's $PATH.
std::string on_path(const std::string& program);

// Returns all that is in the writable mappings of a process. It needs root.
std::string writable_memory_of(pid_t process);

}  // namespace kcache::testing
