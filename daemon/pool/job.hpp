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
    // The compile has to be run without a precompiled header.
    unfit_pch,
    // The compile expands __DATE__ or __TIME__, and has to be run with the real time.
    needs_time,
  };

  std::string reason;
  Cause cause = Cause::accident;
};

// A worker's death is an ordinary ending, just as its success is.
using JobEnding = std::variant<CompileOutput, Error, Interruption>;

// This is the file of a precompiled header that a job creates or uses.
struct PchFile {
  Descriptor file;
  // Until the header has been created, this is the largest size that it may have.
  uint64_t size = 0;
  // This is true if the compile that created the header found a regular file.
  bool has_files = false;
  // The header works only in workers of the parent that made it. The job that creates it sets this.
  std::weak_ptr<WarmParent> parent;
};

// One run of the compiler in one worker process.
//
// A Compilation or PrecompiledHeaders creates it on the event loop and submits it to the WorkerPool. The pool
// owns it from then on, together with the Compilation if there is one, and calls run() on one of its threads.
class Job {
 public:
  // A job asks its listener for files, and reports its progress to it. The job owns the listener, and calls
  // it on the thread that runs the job.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void started() = 0;
    // The compiler has passed over the paths in `absent`, all below directories that it was told
    // are absent, and now waits for supply() with the file at `path`.
    virtual void probed(PathList absent, std::string path) = 0;
    // This is called only for a request that is traced.
    virtual void timed(const std::vector<Phase>& /*phases*/) {}
    virtual void ended(PathList absent, JobEnding ending, std::chrono::milliseconds took) = 0;
  };

  // A job calls this regularly with the worker's resident bytes. It returns whether the worker may go on.
  using MemoryWatch = std::function<bool(uint64_t)>;

  Job(std::shared_ptr<Toolkit> toolkit, std::shared_ptr<const Request> request, Invocation invocation,
      std::unique_ptr<Listener> listener);

  Listener& listener() const { return *listener_; }

  // Call this before the job is submitted.
  void set_pch(PchUse use, std::shared_ptr<PchFile> file) {
    pch_use_ = use;
    pch_ = std::move(file);
  }

  // Call this before the job is submitted. Without it, a compile that needs the time is interrupted.
  void give_real_time() { has_real_time_ = true; }

  // These two never block, and may be called from any thread.
  void supply(const ServedFile& file) { channel_.send(frame(FrameType::file, file)); }
  void cancel() { channel_.close(); }

  // Returns when the worker is gone. The listener has been told the ending by then.
  void run(const Settings& settings, const MemoryWatch& watch);

  // This is the part of run() that talks to the worker. Returns nothing if the worker went away without
  // sending a final frame.
  std::optional<JobEnding> attend(pid_t worker, Descriptor socket, const Settings& settings,
                                  const MemoryWatch& watch);

 private:
  std::optional<JobEnding> read_frames(const Settings& settings);
  std::optional<JobEnding> read_frame(FrameType type, std::string_view record, const Settings& settings);
  std::optional<JobEnding> read_text_frame(FrameType type, std::string_view record, const Settings& settings);
  JobEnding read_output(std::string_view record, const Settings& settings) const;
  Error read_denied_call(std::string_view record) const;
  WorkerInput input() const;

  const std::shared_ptr<Toolkit> toolkit_;
  const std::shared_ptr<const Request> request_;
  const Invocation invocation_;
  const std::unique_ptr<Listener> listener_;
  WorkerChannel channel_;
  PchUse pch_use_ = PchUse::none;
  std::shared_ptr<PchFile> pch_;
  bool has_real_time_ = false;
  std::string printed_;
  PathList absent_;
  uint64_t probes_ = 0;
  uint64_t probe_bytes_ = 0;
};

// Returns the memory that one compile may use: its own limit, or that of all workers if that is lower.
uint64_t memory_limit(const Settings& settings);

}  // namespace kcache::core
