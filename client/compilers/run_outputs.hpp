#pragma once

#include "client/compilers/watching/watched_run.hpp"

namespace kcache::core {

// Holds all that a successful run has left for its caller. The texts have stand-ins for the caller's folders.
// It is a plain value.
struct RunOutputs {
  static Result<RunOutputs> collect(const PreparedCommand& prepared, const FinishedRun& run);

  // Returns the encoded FileSet of a supplied result.
  std::string encode() const;

  std::string output;
  std::string dependencies;
  std::vector<Printed> printed;
  bool is_always_replaced = false;
};

// Writes the files and the messages of an encoded result, as the compiler would have. Nothing has been
// printed after an error.
Result<> deliver_outputs(std::string_view encoded, const PreparedCommand& prepared);

}  // namespace kcache::core
