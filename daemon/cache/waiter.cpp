#include "daemon/cache/waiter.hpp"

#include "common/request/keys.hpp"

namespace kcache::core {

void Waiter::follow(const Done& done) {
  if (questions_.is_open()) return;
  const PathList new_probes(compilation_.files().probes().packed().substr(shown_bytes_));
  shown_bytes_ += new_probes.packed().size();
  if (new_probes.empty()) {
    if (compilation_.outcome()) done(true);
    return;
  }
  const PathMap& paths = resolved_.plan.paths;
  if (compilation_.resolved().user != resolved_.user && !paths.are_all_inside(new_probes)) return done(false);
  questions_.observe(paths, new_probes, [this, done](const std::vector<Observation>& observations) {
    if (!matches(observations)) return done(false);
    // While the compile runs, the next probes wait for the next tick, so that they come in a batch.
    if (compilation_.outcome()) follow(done);
  });
}

bool Waiter::matches(const std::vector<Observation>& observations) {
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

}  // namespace kcache::core
