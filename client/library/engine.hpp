#pragma once

#include <kcache/kcache.h>

#include <memory>

#include "client/cache_client.hpp"

namespace kcache::core {

// A CacheClient for any number of threads, which also counts and logs. Each thread that is in a call
// has a connection of its own.
class Engine {
 public:
  explicit Engine(const kcache_client_options& options);

  Result<Compiled> compile(Request& request, bool bypasses_cache = false);
  std::vector<Result<Compiled>> compile_all(std::vector<Request>& requests);

  // For requests that were put to the daemons with run().
  void run(std::deque<Errand> errands, const Intake& intake);
  Result<Compiled> conclude(const Request& request, Result<Compiled> result);

  // Counts and logs a request that has ended. The calls above do that by themselves.
  void note(const Request& request, const Result<Compiled>& result);

  // After this returns, the caller's log callback is not called again.
  void close_log();

  static Error bypass() { return {ErrorCode::disabled, "the request bypasses the cache"}; }

 private:
  template <typename Use>
  auto with_client(Use use);

  CacheClient::Options options_;
  const bool prints_log_;
  const std::string run_folder_;
  // Under state_mutex.
  std::vector<std::unique_ptr<CacheClient>> idle_;
  kcache_log_callback log_;
  void* const log_context_;
  int logging_ = 0;
  unsigned logging_generation_ = 0;
};

}  // namespace kcache::core
