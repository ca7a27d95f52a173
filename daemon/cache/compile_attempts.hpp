#pragma once

#include "daemon/cache/client_questions.hpp"
#include "daemon/compile/compilation.hpp"

namespace kcache::core {

// Chooses the options for each attempt to compile one request. It looks for a precompiled header that was
// built from the client's own files, and it learns from attempts that were interrupted. Its Lookup owns it,
// and it is used on the event loop only.
class CompileAttempts {
 public:
  CompileAttempts(const PrecompiledHeaders& precompiled, ClientQuestions& questions)
      : precompiled_(precompiled), questions_(questions) {}

  // Returns whether the search for a precompiled header is over, with or without one.
  bool is_ready() const { return candidates_ && (next_.pch || candidates_->empty()); }
  // Takes one step of that search, and calls `then`.
  void find_pch(const ResolvedRequest& resolved, std::function<void()> then);
  // Returns the options for the next attempt. The one after it searches anew.
  CompileOptions take_options();

  // Returns an error if the request has been interrupted too often to try again.
  Result<> note(const Interruption& interruption);
  // The request's key has changed, so what was found for it no longer holds.
  void reset();

 private:
  const PrecompiledHeaders& precompiled_;
  ClientQuestions& questions_;
  CompileOptions next_;
  // These are yet to be tried, from the last to the first. There is no list before the first step.
  std::optional<std::vector<std::shared_ptr<Pch>>> candidates_;
  bool avoids_pch_ = false;
  int failures_ = 0;
};

}  // namespace kcache::core
