#pragma once

#include "common/request/keys.hpp"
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
  void follow(const Done& done) {
    if (questions_.is_open()) return;
    const PathList new_probes(compilation_.files().probes().packed().substr(shown_bytes_));
    shown_bytes_ += new_probes.packed().size();
    if (new_probes.empty()) {
      if (compilation_.outcome()) done(true);
      return;
    }
    const PathMap& paths = resolved_.plan.paths;
    if (compilation_.resolved().user != resolved_.user && !paths.are_all_inside(new_probes))
      return done(false);
    questions_.observe(paths, new_probes, [this, done](const std::vector<Observation>& observations) {
      if (!matches(observations)) return done(false);
      // While the compile runs, the next probes wait for the next tick, so that they come in a batch.
      if (compilation_.outcome()) follow(done);
    });
  }

 private:
  bool matches(const std::vector<Observation>& observations) {
    for (const Observation& seen : observations) {
      const ProbeOutcome& leaders = compilation_.files().outcomes().at(own_outcomes_.outcomes().size());
      const ProbeOutcome& own = own_outcomes_.add(seen);
      if (own == leaders) continue;
      auto path = compilation_.files().probes().begin();
      for (size_t index = 1; index < own_outcomes_.outcomes().size(); ++index) ++path;
      const Digest where = content_digest(*path);
      variant_.note(where, result_key(resolved_.key, where, {&own, 1}));
      return false;
    }
    return true;
  }

  const Compilation& compilation_;
  const ResolvedRequest& resolved_;
  ClientQuestions& questions_;
  Variant& variant_;
  ProbeOutcomes own_outcomes_;
  // The client has been shown this much of the compilation's packed list of probes.
  size_t shown_bytes_ = 0;
};

}  // namespace kcache::core
