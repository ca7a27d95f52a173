#pragma once

#include <atomic>
#include <map>

#include "daemon/base/settings.hpp"
#include "daemon/base/task_threads.hpp"
#include "daemon/sessions/activity.hpp"

namespace kcache::core {

// Logs the requests that are declined or fail, and with the setting log-requests all others too.
//
// Without that setting, no more than 10 lines of one user and 100 of all users are written in 10 seconds. A
// line then says how many were left out. Lines are written on a thread of its own, so that a log which nobody
// reads cannot stop the daemon.
class RequestLog {
 public:
  explicit RequestLog(const Settings& settings) : settings_(settings) {}
  ~RequestLog() { end_period(); }

  void note(const RequestLabel& request, const Result<Answer>& answer, Duration took);
  // This is for a connection that is refused, or whose client breaks the protocol.
  void note_closed(const Peer& peer, const Error& error);
  void tick(TimePoint now);

 private:
  bool has_room(uid_t user);
  void write(bool is_warning, std::string line);
  void end_period();

  const Settings& settings_;
  // These four describe the present period.
  TimePoint period_end_;
  std::map<uid_t, uint64_t> written_by_user_;
  uint64_t written_ = 0;
  uint64_t left_out_ = 0;
  std::atomic<uint64_t> unwritten_ = 0;
  TaskThreads writer_{1};
};

}  // namespace kcache::core
