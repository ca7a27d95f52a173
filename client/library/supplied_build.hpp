#pragma once

#include "client/core/build_dependencies.hpp"
#include "client/library/supplied_entries.hpp"
#include "client/process/run_trace.hpp"

namespace kcache::core {

// One supplied result on its way to the caller: found in the cache, or being built, or built. The C handle
// kcache_build owns it. One thread uses it at a time until it is done, and any may read it after that.
//
// Whatever a daemon does, the caller can build and gets its files, unless the client forbids that fallback.
class SuppliedBuild {
 public:
  SuppliedBuild(std::shared_ptr<ClientPool> pool, BuildRequest request, std::vector<KeyPart> key_parts)
      : pool_(std::move(pool)), request_(std::move(request)), key_parts_(std::move(key_parts)) {}
  // Makes one that is done, of a hit that has been counted.
  explicit SuppliedBuild(std::unique_ptr<FoundFiles> found) : state_(State::done), found_(std::move(found)) {}
  SuppliedBuild(const SuppliedBuild&) = delete;
  SuppliedBuild& operator=(const SuppliedBuild&) = delete;
  // A build that has not been finished is given up, and counts as failed.
  ~SuppliedBuild();

  // Call this first. Unless is_done() is true afterwards, the caller must build.
  Result<> begin();
  Result<> add_file(std::string_view name, std::string_view content);
  Result<> depend_on(const std::string& path);
  Result<> finish();

  bool is_done() const { return state_ == State::done; }
  // This is complete once it is done.
  const FoundFiles& found() const { return *found_; }

 private:
  // A build is idle before begin(), and after a call has failed for good.
  enum class State { idle, building, done };

  // Gets either the files or a lease from a daemon. An error says why it has got neither.
  Result<> ask_daemon();
  Result<> check_is_building() const;
  // Notes why the result will not be stored. Returns that reason if the caller is to fail instead.
  Result<> bypass(const Error& reason);
  Result<Compiled> supply();
  void conclude();

  const std::shared_ptr<ClientPool> pool_;
  BuildRequest request_;
  std::vector<KeyPart> key_parts_;
  const unsigned generation_ = fork_generation();
  State state_ = State::idle;
  std::chrono::steady_clock::time_point building_since_;
  // These two are set while a daemon waits for the result.
  std::unique_ptr<HeldLease> lease_;
  std::optional<BuildDependencies> dependencies_;
  FileSetWriter writer_;
  // This is the first file or path that was refused. A result that lacks it must not be stored.
  std::optional<Error> refusal_;
  const std::unique_ptr<FoundFiles> found_ = std::make_unique<FoundFiles>();
  Compiled& result_ = found_->result;
  TraceSlice slice_;
};

}  // namespace kcache::core
