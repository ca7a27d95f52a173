#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "common/keys.hpp"
#include "daemon/cache/prefetcher.hpp"
#include "daemon/compiler/job.hpp"

namespace kcache::core {

class Flights;

// What a request has been resolved to: all that is needed to compile it and to store the result.
struct Order {
  std::shared_ptr<const Request> request;
  CompilePlan plan;
  std::shared_ptr<Toolkit> toolkit;
  std::string driver;
  Digest key;
  uid_t user = 0;
};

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

  Flight(Flights& flights, Order order, std::shared_ptr<Passenger> leader);

  void take_off(bool heavy);
  void board(std::shared_ptr<Passenger> waiter) { waiters_.push_back(std::move(waiter)); }
  void leave(const Passenger* passenger);

  void supply(std::optional<Fetched> wanted, std::vector<Fetched> guessed);

  // Shows waiters the new probes, and gives up on a leader that has stalled.
  void tick(Clock::time_point now);

  const Order& order() const { return order_; }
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
  void serve(Fetched fetched);
  void on_end(const PathList& absent, JobEnding ending, std::chrono::milliseconds took);
  Result<> note_absent(const PathList& absent);
  Result<> check(const FileAnswer& file, const std::string& real_path) const;
  void store(CompileOutput output, std::chrono::milliseconds took);
  void land(Result<Landing> landing, bool stored);
  void abandon(const Interruption& interruption);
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
  // The input mentions the date or the time, so the result is good for now only.
  bool dated_ = false;

  Prefetcher prefetcher_;
  bool leader_is_asked_ = false;
  // The path that the worker is waiting for, and since when.
  std::optional<std::string> fetching_;
  Clock::time_point asked_at_;
  Clock::duration waited_{};

  std::optional<Result<Landing>> landing_;
};

}  // namespace kcache::core
