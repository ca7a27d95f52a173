#pragma once

#include <array>

#include "client/process/call_watcher.hpp"
#include "common/os/temporary_folder.hpp"

namespace kcache::core {

// A process that outlives the compiler, such as the server of a wrapper, still has the run's filter, pipes
// and $TMPDIR. It could open no file once nobody takes its calls. So a child of this process stands by during
// the run. It takes over when this process ends or is killed, and stays for as long as it is needed.
class LeftoverKeeper {
 public:
  explicit LeftoverKeeper(TemporaryFolder folder) : folder_(std::move(folder)) {}
  LeftoverKeeper(const LeftoverKeeper&) = delete;
  LeftoverKeeper& operator=(const LeftoverKeeper&) = delete;
  // Unless hand_over() has been called, this ends the child and removes the folder.
  ~LeftoverKeeper();

  const std::string& folder() const { return folder_.path(); }

  // `pipes` are the reading ends of the compiler's standard output and standard error.
  Result<> start(const CallTaker& calls, std::array<int, 2> pipes);
  void share(const Descriptor& watcher) const;
  // Makes the child close its end of the pipe for STDOUT_FILENO or STDERR_FILENO.
  void close_pipe(int descriptor) const;
  void hand_over();

 private:
  [[noreturn]] void keep(const CallTaker& calls) noexcept;

  TemporaryFolder folder_;
  // The child takes over when this is closed.
  Descriptor socket_;
  pid_t child_ = 0;
};

}  // namespace kcache::core
