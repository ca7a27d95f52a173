#pragma once

#include "daemon/compile/compilation.hpp"
#include "daemon/search/client_questions.hpp"

namespace kcache::core {

// Chooses the options for each attempt to compile one request. It looks for a snapshot that has read the same
// files as the client has, and it learns from attempts that were interrupted.
class CompileAttempts {
 public:
  CompileAttempts(Snapshots& snapshots, ClientQuestions& questions)
      : snapshots_(snapshots), questions_(questions) {}

  // Returns whether the search for a snapshot is over, with or without one.
  bool is_ready() const { return candidates_ && (next_.snapshot || candidates_->empty()); }
  // Takes one step of that search, and calls `then`.
  void find_snapshot(const ResolvedRequest& resolved, std::function<void()> then);
  // Returns the options for the next attempt. The one after it searches anew.
  CompileOptions take_options();

  // Returns an error if the request has been interrupted too often to try again.
  Result<> note(const Interruption& interruption);
  // The request's key has changed, so what was found for it no longer holds.
  void reset();

 private:
  Snapshots& snapshots_;
  ClientQuestions& questions_;
  CompileOptions next_;
  // These are yet to be tried, from the last to the first. There is no list before the first step.
  std::optional<std::vector<std::shared_ptr<Snapshot>>> candidates_;
  bool avoids_snapshots_ = false;
  int attempts_ = 0;
  int failures_ = 0;
};

}  // namespace kcache::core
