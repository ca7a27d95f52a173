#pragma once

#include <kcache/kcache.h>

#include <memory>

#include "client/cache_client.hpp"

namespace kcache::core {

class EarlyCompiles;

// A CacheClient for any number of threads, which also counts and logs. The first few threads that are in a
// call each have a connection of their own. Any more share that of a helper thread, so that a program with
// many threads does not run out of descriptors. It must be owned by a shared_ptr.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  explicit Engine(const kcache_client_options& options);

  Result<Compiled> compile(Request& request, bool bypasses_cache = false);
  std::vector<Result<Compiled>> compile_all(std::vector<Request>& requests);

  // As compile(), but the caller decides whether the result is noted.
  Result<Compiled> ask(Request& request);

  // For requests that were put to the daemons with run().
  void run(std::deque<Errand> errands, const Intake& intake);
  Result<Compiled> conclude(const Request& request, Result<Compiled> result);

  // Counts and logs a request that has ended. The calls above do that by themselves.
  void note(const Request& request, const Result<Compiled>& result);
  // Takes back the counts of a result that was noted, and that has not spared the compile after all.
  void retract(const Compiled& compiled);

  // After this returns, the caller's log callback is not called again.
  void close_log();

  static Error bypass() { return {ErrorCode::disabled, "the request bypasses the cache"}; }

 private:
  template <typename Use>
  auto with_client(Use use);
  class Caller;
  std::vector<Result<Compiled>> ask_through_helper(std::span<Request> requests);
  void record(const Request& request, const Result<Compiled>& result) const;

  CacheClient::Options options_;
  const bool prints_log_;
  const std::string run_folder_;
  const std::shared_ptr<EarlyCompiles> helper_;
  // Under state_mutex.
  std::vector<std::unique_ptr<CacheClient>> idle_;
  // How many threads are in a call, and in which process that was counted.
  size_t callers_ = 0;
  unsigned callers_generation_ = 0;
  kcache_log_callback log_;
  void* const log_context_;
  int logging_ = 0;
  unsigned logging_generation_ = 0;
};

}  // namespace kcache::core
