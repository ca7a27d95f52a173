#pragma once

#include "daemon/compile/compilation.hpp"
#include "daemon/search/client_questions.hpp"

namespace kcache::core {

// Checks, for a request that waits for another's compile, that its client has the same files as the leader's.
class Waiter {
 public:
  // It is given true once the compilation has its outcome and every file has matched, and false at the first
  // difference. It may destroy the waiter.
  using Done = std::function<void(bool has_same_files)>;

  // The first file that differs is noted in `variant`.
  Waiter(const Compilation& compilation, const ResolvedRequest& resolved, ClientQuestions& questions,
         Variant& variant)
      : compilation_(compilation),
        resolved_(resolved),
        questions_(questions),
        variant_(variant),
        own_outcomes_(resolved.keys_file_times()) {}

  // Compares the probes that are new since the last call. `done` is not called if there is no verdict yet.
  void follow(const Done& done);

 private:
  bool matches(const std::vector<Observation>& observations);

  const Compilation& compilation_;
  const ResolvedRequest& resolved_;
  ClientQuestions& questions_;
  Variant& variant_;
  ProbeOutcomes own_outcomes_;
  // The client has been shown this much of the compilation's packed list of probes.
  size_t shown_bytes_ = 0;
};

}  // namespace kcache::core
