#pragma once

#include <kcache/kcache.h>

#include <memory>

#include "client/core/cache_client.hpp"
#include "client/pool/shared_connection.hpp"
#include "client/process/event.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

// A ClientPool lets any number of threads use CacheClients, and counts and logs their requests. The first few
// threads that are in a call each have a connection of their own. Any more share the connection of a helper
// thread, so that a program with many threads does not run out of descriptors.
//
// It must be owned by a shared_ptr. A kcache_client shares its pool with its pending programs, and all
// intercepted calls share one other pool.
class ClientPool : public std::enable_shared_from_this<ClientPool> {
 public:
  explicit ClientPool(const kcache_client_options& options);

  Result<Compiled> compile(Request& request, bool bypasses_cache = false);
  std::vector<Result<Compiled>> compile_all(std::vector<Request>& requests);

  // This works like compile(), but leaves it to the caller to pass the result to note().
  Result<Compiled> ask(Request& request);

  // run() sends requests to the daemons, and does not fall back, count or log. conclude() does those three
  // things for one of the results.
  void run(std::deque<PendingRequest> requests, const Intake& intake);
  Result<Compiled> conclude(const Request& request, Result<Compiled> result);
  bool must_fall_back(const Request& request, const Result<Compiled>& result) const {
    return CacheClient::must_fall_back(options_, request, result);
  }

  // These neither count nor log. The caller passes each outcome to note().
  std::vector<Result<Compiled>> call(std::span<BuildCall> calls);
  Result<CacheClient::FoundOrLease> find_or_lease(const BuildRequest& request);

  const CacheClient::Options& options() const { return options_; }

  enum class OnError { request_fails, caller_compiles };
  // Counts and logs a request that has ended. compile(), compile_all() and conclude() call this themselves.
  void note(const Request& request, const Result<Compiled>& result,
            OnError on_error = OnError::request_fails);
  void note(const BuildRequest& request, const Result<Compiled>& result);
  // Takes back the counts of a result that was passed to note(), but did not save the compile after all.
  void retract(const Request& request, const Compiled& compiled);

  // After this returns, the caller's log callback is not called again.
  void close_log();

  static Error bypass() { return {ErrorCode::disabled, "the request bypasses the cache"}; }

 private:
  template <typename Use>
  auto with_client(Use use);
  class Caller;
  std::vector<Result<Compiled>> ask_through_helper(std::span<Request> requests);
  void report(Event event);

  CacheClient::Options options_;
  const bool prints_log_;
  // This says whether anyone but the counters wants the events.
  const bool is_watched_;
  SharedConnection shared_connection_;
  static inline ForkSafeMutex mutex;
  std::vector<std::unique_ptr<CacheClient>> idle_ KCACHE_GUARDED_BY(mutex);
  // These members say how many threads are in a call with their own connection, and in which fork generation
  // they were counted.
  size_t callers_ KCACHE_GUARDED_BY(mutex) = 0;
  unsigned callers_generation_ KCACHE_GUARDED_BY(mutex) = 0;
  kcache_log_callback log_ KCACHE_GUARDED_BY(mutex);
  void* const log_context_;
  // These members say how many threads are in the log callback, and in which fork generation they were
  // counted.
  int logging_ KCACHE_GUARDED_BY(mutex) = 0;
  unsigned logging_generation_ KCACHE_GUARDED_BY(mutex) = 0;
};

// Starts the personal daemon by running "cachectl start". It uses the cachectl that was installed with this
// library, or else the one on $PATH. It spawns a command because a large process with many threads should not
// fork. `socket` is where that daemon will listen.
Result<> start_daemon_by_command(const std::string& socket);

// Adds a request to this process's counters, or takes it back if the event is a retraction.
void count(const Event& event);

kcache_counters process_counters();

}  // namespace kcache::core
