#pragma once

#include "client/compilers/commands/prepared_command.hpp"
#include "client/compilers/watching/private_output.hpp"
#include "client/compilers/watching/run_record.hpp"

namespace kcache::core {

// Holds what a compiler has written to one descriptor, before it wrote to the other.
struct Printed {
  int descriptor = 0;
  std::string text;
};

// Holds all that is known of a run that has ended. It is a plain value.
struct FinishedRun {
  int wait_status = 0;
  RunRecord record;
  PrivateOutput output;
  PrivateOutput dependencies;
  std::vector<Printed> printed = {};
};

// Runs the real compiler as a child, passes on its messages and this process's signals, and records what it
// looks at. Call it on the main thread. After an error the real program is still to run.
Result<FinishedRun> run_watched(const PreparedCommand& prepared, const std::vector<KnownFile>& known_files);

}  // namespace kcache::core
