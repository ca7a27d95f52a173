#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "common/compile_output.hpp"
#include "common/invocation.hpp"
#include "daemon/compiler/toolkit.hpp"
#include "daemon/compiler/worker_channel.hpp"
#include "daemon/settings.hpp"

namespace kcache::core {

// The compile did not finish, through no fault of the request. It can be run again.
struct Interruption {
  // It was stopped to make room in memory for older compiles.
  bool for_memory = false;
  std::string reason;
  // It has to be run without a precompiled header.
  bool for_pch = false;
  // It expands __DATE__ or __TIME__, and has to be run with the real time.
  bool for_time = false;
};

// A worker's death is one of these, like its success.
using JobEnding = std::variant<CompileOutput, Error, Interruption>;

// A precompiled header to create or to use.
struct PchFile {
  Descriptor file;
  // For one that is to be created, the most that it may take.
  uint64_t size = 0;
  bool has_files = false;
  // It works only in workers of the parent that made it. Set when it is created.
  std::weak_ptr<WarmParent> parent;
};

// One run of the compiler in one worker.
class Job {
 public:
  // How a job gets its files and reports. Called on the job's thread.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void started() = 0;
    // The compiler has passed over the paths in `absent`, all below directories that it was told
    // are absent, and now waits for supply() with the file at `path`.
    virtual void probed(PathList absent, std::string path) = 0;
    // The table of NVRTC's --time, for a request that is traced.
    virtual void timed(const std::string& /*phases*/) {}
    virtual void ended(PathList absent, JobEnding ending, std::chrono::milliseconds took) = 0;
  };

  // Told the worker's resident bytes now and then. Returns whether the worker may go on.
  using MemoryWatch = std::function<bool(uint64_t)>;

  Job(std::shared_ptr<Toolkit> toolkit, std::shared_ptr<const Request> request, Invocation invocation,
      std::unique_ptr<Listener> listener);

  // Before it is submitted.
  void set_pch(PchUse use, std::shared_ptr<PchFile> file) {
    pch_use_ = use;
    pch_ = std::move(file);
  }

  // Also before it is submitted. Without this, a compile that needs the time is interrupted.
  void give_real_time() { has_real_time_ = true; }

  // These two never block, and may be called from any thread.
  void supply(const ServedFile& file) { channel_.send(frame(FrameType::file, file)); }
  void cancel() { channel_.close(); }

  // Returns when the worker is gone. The listener has been told the ending by then.
  void run(const Settings& settings, const MemoryWatch& watch);

  // The part of run() that talks to the worker. Nothing if that went without a last word.
  std::optional<JobEnding> attend(pid_t worker, Descriptor socket, const Settings& settings,
                                  const MemoryWatch& watch);

 private:
  std::optional<JobEnding> read_frames(const Settings& settings);
  Error denied(std::string_view record) const;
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

// What one compile may use: its own limit, or that of all workers if that is lower.
uint64_t memory_limit(const Settings& settings);

}  // namespace kcache::core
