#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "common/keys.hpp"
#include "daemon/cache/precompiled_headers.hpp"
#include "daemon/cache/prefetcher.hpp"
#include "daemon/cache/timeline.hpp"
#include "daemon/compiler/job.hpp"

namespace kcache::core {

class Flights;

// A request on board a flight. These calls may board or leave any flight.
class Passenger {
 public:
  virtual ~Passenger() = default;
  // For the leader: get these files from your client, and supply() them. The path may be empty.
  virtual void fetch(std::string real_path, PathList real_guesses) = 0;
  // There are new probes, or the flight has landed.
  virtual void follow() = 0;
  // The flight is over without a result. `interruption` is given to the leader alone.
  virtual void start_over(const Interruption* interruption) = 0;
};

// One compile and the requests that wait for it. The leader's client supplies every file, so two
// clients' files never mix: if the leader leaves or stalls, everyone starts over. The waiters
// compare the probes with their own files as they come.
//
// Like all of the cache, it is used from the event loop only.
class Flight : public std::enable_shared_from_this<Flight> {
 public:
  using Clock = std::chrono::steady_clock;

  struct Landing {
    Digest key;
    std::shared_ptr<const CompileOutput> output;
  };

  struct Outfit {
    // See WorkerPool.
    bool heavy = false;
    // It is known to expand __DATE__ or __TIME__.
    bool needs_time = false;
    std::optional<Digest> prefix;
    // With what the leader has at each of its probes, which is what it was built from.
    std::shared_ptr<Pch> pch;
    std::vector<Observation> pch_files;
  };

  Flight(Flights& flights, Order order, std::shared_ptr<Passenger> leader);

  void take_off(Outfit outfit);
  // Everyone starts over. The leader is told the interruption, if there is one.
  void abandon(const Interruption* interruption);
  bool could_use(const Digest& prefix) const { return !started_ && !pch_ && prefix_ == prefix; }
  void board(std::shared_ptr<Passenger> waiter) { waiters_.push_back(std::move(waiter)); }
  void leave(const Passenger* passenger);

  void supply(std::optional<Fetched> wanted, std::vector<Fetched> guessed);

  // Shows waiters the new probes, and gives up on a leader that has stalled.
  void tick(Clock::time_point now);

  const Order& order() const { return order_; }
  const Timeline& timeline() const { return timeline_; }
  bool started() const { return started_; }
  size_t waiters() const { return waiters_.size(); }

  // The probes so far, as the compiler saw them, and their outcomes.
  const PathList& probes() const { return probes_; }
  const std::vector<Outcome>& outcomes() const { return log_.outcomes(); }

  // Set once there will be no more probes. It holds for whoever has the same files.
  const std::optional<Result<Landing>>& landing() const { return landing_; }

 private:
  class Relay;

  void on_probe(const PathList& absent, std::string path);
  void advance();
  bool has_other_name_in_pch(const Outcome& outcome) const;
  void serve(Fetched fetched);
  void on_end(const PathList& absent, JobEnding ending, std::chrono::milliseconds took);
  Result<> note_absent(const PathList& absent);
  Result<> check(const FileAnswer& file, const std::string& real_path) const;
  void store(CompileOutput output, std::chrono::milliseconds took);
  void land(Result<Landing> landing, bool stored);
  void interrupt(const Interruption& interruption) { abandon(&interruption); }
  bool must_redo(const JobEnding& ending);
  void refuse_leader(Error error);
  void close(bool stored);

  Flights& flights_;
  const Order order_;
  std::shared_ptr<Passenger> leader_;
  std::vector<std::shared_ptr<Passenger>> waiters_;
  // Null once the compile is over.
  std::shared_ptr<Job> job_;
  bool started_ = false;

  PathList probes_;
  OutcomeLog log_;
  uint32_t files_ = 0;
  std::unordered_set<std::string> absent_directories_;
  // The compiler is given the real time, so the result is good for now only.
  bool dated_ = false;

  Prefetcher prefetcher_;
  bool leader_is_asked_ = false;

  std::optional<Digest> prefix_;
  std::shared_ptr<Recording> recording_;
  // Its probes are the first of this flight. The worker may come to them again.
  std::shared_ptr<Pch> pch_;
  std::unordered_map<std::string_view, std::pair<size_t, Observation>> pch_probes_;

  Timeline timeline_;
  std::string phases_;
  Clock::time_point queued_at_ = Clock::now();
  Clock::time_point started_at_;
  // The path that the worker is waiting for, and since when.
  std::optional<std::string> fetching_;
  Clock::time_point asked_at_;
  Clock::duration waited_{};

  std::optional<Result<Landing>> landing_;
};

}  // namespace kcache::core
