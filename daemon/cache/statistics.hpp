#pragma once

#include <functional>
#include <map>

#include "daemon/base/caller.hpp"
#include "daemon/base/counters.hpp"
#include "daemon/store/records.hpp"

namespace kcache::core {

// People see the counters since they were last set to zero. Prometheus gets them since the daemon's start, if
// that was later. A daemon that is killed loses its latest counts, and Prometheus would take a small step
// back for a reset, and count everything again.
enum class Since { zero, start };

// Keeps the daemon's counters, for all users together, for each user and for each account of supplied
// results. They go on from where the last daemon on this store stopped.
//
// Some parts with threads of their own count by themselves, from the daemon's start. The calls that take
// `elsewhere` are given their figures.
class Statistics {
 public:
  // If `saved` is empty or damaged, counting starts now. An account of supplied results that is not in
  // `stored` has no entries left, and is forgotten to make room for others.
  Statistics(std::string_view saved, const std::map<Account, Totals>& stored, uint64_t now_unix_seconds);

  // Other parts of the cache raise these directly.
  Counters& live() { return all_; }
  void count(uid_t user, const Result<Answer>& answer);
  void zero(const Counters& elsewhere, uint64_t now_unix_seconds);

  Counters total(const Counters& elsewhere, Since since) const;
  // In these two, only the user_counters are set.
  std::map<uid_t, Counters> by_user(Since since) const;
  const std::map<Account, Counters>& by_supplied_account() const { return by_supplied_account_; }
  uint64_t since_unix_seconds() const { return since_; }

  // Returns a function that encodes the counters as they are now. Any thread may call that.
  std::function<std::string()> encoder(const Counters& elsewhere) const;

 private:
  uint64_t since_;
  Counters all_;
  // This is what `elsewhere` was when the counters were set to zero.
  Counters elsewhere_at_zero_;
  std::map<uid_t, Counters> by_user_;
  std::map<Account, Counters> by_supplied_account_;
  Counters all_at_start_;
  std::map<uid_t, Counters> by_user_at_start_;
};

}  // namespace kcache::core
