#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "client/core/exchange.hpp"
#include "client/process/cancellation.hpp"

namespace kcache::core {

class ClientPool;

// A SharedRequest is one request that a helper thread sends to the daemons. The helper thread owns it
// together with a kcache_pending or a blocking call of ClientPool. Any thread may call it.
class SharedRequest {
 public:
  // The helper thread calls `check` when the answer arrives. If it fails, its error replaces the answer.
  explicit SharedRequest(Request request, std::function<Result<>()> check = nullptr)
      : request_(std::move(request)), check_(std::move(check)) {}

  bool wait(Latch::Deadline deadline = Latch::Deadline::max()) { return answered_.wait(deadline); }
  // Returns the answer, and sets `sent` to the request as it was sent. Call it once, after wait() has
  // returned true.
  Result<Compiled> take_answer(Request& sent);

  // Stores the answer and wakes the threads that wait. Only the first call has an effect.
  void finish(Result<Compiled> answer);
  // Answers with the error `cancelled`, and has the helper thread cancel the request.
  void withdraw();

 private:
  friend class SharedConnection;

  // Only the helper thread uses the request, until the answer has arrived.
  Request request_;
  const std::function<Result<>()> check_;
  std::atomic<bool> is_withdrawn_ = false;
  // The thread that sets this flag writes the answer, and then opens the latch.
  std::atomic<bool> is_finished_ = false;
  Result<Compiled> answer_;
  Latch answered_;
};

// A SharedConnection sends requests to the daemons on one helper thread, which runs while there is work. The
// helper thread never compiles in-process, which would delay its other requests.
//
// A kcache_client owns one for kcache_start(), and a ClientPool owns one for threads that have no connection
// of their own. Any thread may call it.
class SharedConnection {
 public:
  // If max_started_requests are under way, this first waits until one of them ends.
  Result<> start(const std::shared_ptr<ClientPool>& pool, const std::shared_ptr<SharedRequest>& request);

 private:
  struct Helper;
  bool has_helper() const KCACHE_REQUIRES(mutex);
  static void work(const std::shared_ptr<Helper>& helper, const std::shared_ptr<ClientPool>& pool);

  static inline ForkSafeMutex mutex;
  std::shared_ptr<Helper> helper_ KCACHE_GUARDED_BY(mutex);
};

}  // namespace kcache::core
