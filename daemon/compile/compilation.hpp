#pragma once

#include "daemon/base/timings.hpp"
#include "daemon/compile/entry_writer.hpp"
#include "daemon/compile/file_source.hpp"
#include "daemon/compile/snapshots.hpp"
#include "daemon/compile/variant.hpp"
#include "daemon/compile/wait_queue.hpp"
#include "daemon/pool/job_queue.hpp"

namespace kcache::core {

// A request that takes part in a compilation: a Lookup. The compilation shares its ownership until it leaves,
// and calls it on the event loop. During these calls it may join or leave any compilation.
class Participant {
 public:
  virtual ~Participant() = default;
  // Only the leader is called. It gets these files from its client, and passes them to Compilation::supply().
  virtual void fetch(FileSource::Question question) = 0;
  // There may be new probes, or the compilation has its outcome.
  virtual void follow() = 0;
  // The compilation is over without an outcome. Only the leader is given the interruption, if there was one.
  virtual void start_over(const Interruption* interruption) = 0;
  // Returns how many compilations it has waited for that were given up because their leader was slow.
  virtual int slow_leaders() const = 0;
};

// How one attempt to compile a request is run.
struct CompileOptions {
  // An earlier attempt ran short of memory: see WorkerPool.
  bool is_heavy = false;
  // The request is known to expand __DATE__ or __TIME__.
  bool needs_time = false;
  // This is set if the request may use a snapshot, or leave one.
  std::optional<Digest> family;
  // This is the snapshot to start from, with what the leader has at each of its probes.
  std::shared_ptr<Snapshot> snapshot;
  std::vector<Observation> snapshot_files;
  // If this is set, an attempt that is still queued starts over when a longer snapshot comes.
  bool takes_new_snapshots = false;
  // This is what the leader has shown of its files before the attempt.
  Variant variant;
};

// One running compile, and the requests that wait for it. The first request is the leader. Its client
// supplies every file, so two clients' files never mix: if the leader leaves or stalls, everyone starts over.
// The others are waiters, which compare the probes with their own files as they come.
//
// Its participants own it together.
class Compilation : public std::enable_shared_from_this<Compilation> {
 public:
  // The parts of the daemon that a compilation calls. All of them lie below it, and outlive it.
  struct Services {
    const Settings& settings;
    const Clock& clock;
    Executor& loop;
    JobQueue& jobs;
    EntryWriter& entries;
    Snapshots& snapshots;
    Counters& counters;
    Timings& timings;
  };

  using Outcome = Result<Product>;

  Compilation(const Services& services, ResolvedRequest resolved, const std::shared_ptr<Participant>& leader);

  void start(CompileOptions options);
  void join(const std::shared_ptr<Participant>& waiter) { members_.join(waiter); }
  // If the leader leaves, the job ends at once.
  void leave(const Participant* participant);
  // Takes the leader's answer to Participant::fetch().
  void supply(std::optional<Fetched> wanted, std::vector<Fetched> guessed);
  // Shows waiters the new probes, and gives up on a leader that has stalled or left.
  void tick();
  // Has everyone start over.
  void abandon(const Interruption* interruption = nullptr);

  const ResolvedRequest& resolved() const { return resolved_; }
  const FileSource& files() const { return files_; }
  const Variant& variant() const { return options_.variant; }
  const Timeline& timeline() const { return timeline_; }
  bool is_started() const { return started_at_.has_value(); }
  bool is_over() const { return state_ == State::over; }
  bool had_slow_leader() const { return had_slow_leader_; }
  // Returns how long it has waited for its leader's files, or zero if it has spent more time compiling.
  Duration time_held_up() const;
  size_t waiters() const { return members_.waiters().size(); }
  // Returns whether it is still queued, and might be faster with this new snapshot.
  bool could_use(const Snapshot& snapshot) const;
  // This is set when it is over, unless it was abandoned.
  const std::optional<Outcome>& outcome() const { return outcome_; }

 private:
  enum class State { compiling, storing, over };
  class Relay;

  SnapshotUse plan_snapshots(const Digest& family);
  std::chrono::milliseconds time_saved() const;
  bool is_leader_slow() const;
  void on_passed(const PathList& paths);
  void on_probe(std::string path);
  void on_pause(std::chrono::milliseconds took);

  void move_files();
  void on_end(JobEnding ending, std::chrono::milliseconds took);
  void trace_run(std::chrono::milliseconds took);
  void store(CompileOutput output);
  void conclude(Outcome outcome);
  void refuse_leader(Error error);
  void cancel_job();
  WaitQueue<Participant> close();

  const Services services_;
  const ResolvedRequest resolved_;
  CompileOptions options_;
  FileSource files_;
  // This is the snapshot that the job is to leave behind.
  std::shared_ptr<Snapshot> new_snapshot_;

  State state_ = State::compiling;
  bool had_slow_leader_ = false;
  // This is null once nothing more is wanted from the worker.
  std::shared_ptr<Job> job_;
  WaitQueue<Participant> members_;
  std::optional<Outcome> outcome_;

  const TimePoint queued_at_;
  std::optional<TimePoint> started_at_;
  std::vector<Phase> phases_;
  Timeline timeline_;
};

}  // namespace kcache::core
