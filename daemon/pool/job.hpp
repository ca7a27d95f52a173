#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "common/request/compile_output.hpp"
#include "common/request/invocation.hpp"
#include "daemon/base/settings.hpp"
#include "daemon/pool/worker_channel.hpp"
#include "daemon/pool/worker_process.hpp"
#include "daemon/toolkits/toolkit.hpp"

namespace kcache::core {

// An interruption says that a compile did not finish, through no fault of the request. The compile can be run
// again.
struct Interruption {
  enum class Cause {
    // The worker was killed, or the client has stalled or left.
    accident,
    // The compile was stopped to make room in memory for older compiles.
    short_of_memory,
    // The compile has to be run from the start, without a pause.
    unfit_snapshot,
    // The compile expands __DATE__ or __TIME__, and has to be run with the real time.
    needs_time,
  };

  std::string reason;
  Cause cause = Cause::accident;
};

// A worker's death is an ordinary ending, just as its success is.
using JobEnding = std::variant<CompileOutput, Error, Interruption>;

// Says where in its text a job starts and pauses. A job with neither is a plain compile.
struct SnapshotUse {
  std::shared_ptr<SnapshotProcess> from;
  // The snapshot has read this many bytes.
  size_t start = 0;
  // The job leaves a new snapshot behind when it has read this many bytes.
  std::optional<size_t> pause;
  // The job has a spare worker forked for the next job. A snapshot's must need less memory than this, and the
  // warm parent's is small.
  uint64_t spare_bytes = 0;
};

// One run of the compiler in one worker process.
//
// A Compilation creates it on the event loop and submits it to the WorkerPool. The two own it together, and
// the pool calls run() on one of its threads. A canary runs its own jobs, without the pool.
class Job {
 public:
  // A job asks its listener for files, and reports its progress to it. The job owns the listener, and calls
  // it on the thread that runs the job.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void started() = 0;
    // The compiler has probed these paths, which the worker could answer itself: see FrameType::passed.
    virtual void passed(PathList paths) = 0;
    // The compiler waits for supply() with the file at `path`.
    virtual void probed(std::string path) = 0;
    // The compiler has reached the job's pause after this time, and all its probes so far have been reported.
    virtual void paused(std::chrono::milliseconds /*took*/) {}
    // If the pause has left a snapshot that is of use, this comes some time after paused(), and perhaps after
    // ended().
    virtual void made_snapshot(const std::shared_ptr<SnapshotProcess>& /*process*/, SnapshotFit /*fit*/) {}
    // This is called only for a request that is traced.
    virtual void timed(const std::vector<Phase>& /*phases*/) {}
    virtual void ended(JobEnding ending, std::chrono::milliseconds took) = 0;
  };

  // A job calls this regularly with the worker's resident bytes. It returns whether the worker may go on.
  using MemoryWatch = std::function<bool(uint64_t)>;

  Job(std::shared_ptr<Toolkit> toolkit, std::shared_ptr<const Request> request, Invocation invocation,
      std::unique_ptr<Listener> listener);

  Listener& listener() const { return *listener_; }

  // Call this before the job is submitted, and only for a request that the tool's SnapshotRules accept.
  void set_snapshot_use(SnapshotUse use) { use_ = std::move(use); }

  // Call this before the job is submitted. Without it, a compile that needs the time is interrupted.
  void give_real_time() { has_real_time_ = true; }

  // These two never block, and may be called from any thread.
  void supply(std::vector<ServedFile> files);
  void cancel() { channel_.close(); }
  // Any thread may ask this too.
  bool is_over() const { return has_ended_ || channel_.closed(); }

  // Returns when the worker is gone. The listener has been told the ending by then.
  void run(const Settings& settings, const MemoryWatch& watch);

  // This is the part of run() that talks to the worker. Returns nothing if the worker went away without
  // sending a final frame.
  std::optional<JobEnding> attend(Descriptor socket, const Settings& settings, const MemoryWatch& watch);

 private:
  bool is_plain() const { return !use_.from && !use_.pause; }
  Result<ForkedWorker> fork_worker(const std::shared_ptr<WarmParent>& parent, const Settings& settings) const;
  JobEnding explain_death();
  void send_input();
  void send_piece(size_t start, std::optional<size_t> pause);
  void report_passed();
  void report_snapshot(std::chrono::milliseconds timeout);
  std::optional<JobEnding> read_pause(std::string_view record);
  std::optional<JobEnding> read_frames(const Settings& settings);
  std::optional<JobEnding> read_frame(FrameType type, std::string_view record, const Settings& settings);
  std::optional<JobEnding> read_text_frame(FrameType type, std::string_view record, const Settings& settings);
  JobEnding read_output(std::string_view record, const Settings& settings) const;
  Error read_denied_call(std::string_view record) const;

  const std::shared_ptr<Toolkit> toolkit_;
  const std::shared_ptr<const Request> request_;
  const Invocation invocation_;
  const std::unique_ptr<Listener> listener_;
  WorkerChannel channel_;
  SnapshotUse use_;
  std::optional<WorkerProcess> worker_;
  std::shared_ptr<SnapshotProcess> made_;
  TimePoint started_at_;
  bool has_real_time_ = false;
  std::atomic<bool> has_ended_ = false;
  std::string printed_;
  PathList passed_;
  uint64_t probes_ = 0;
  uint64_t probe_bytes_ = 0;
};

}  // namespace kcache::core
