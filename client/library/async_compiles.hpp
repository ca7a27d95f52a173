#pragma once

#include <atomic>
#include <deque>

#include "client/library/client_pool.hpp"
#include "client/library/program.hpp"

namespace kcache::core {

// An AsyncCompile is one compile whose request a helper thread sends to the daemon. The helper thread only
// talks to the daemon. The first thread that waits does the rest, including any compile in-process, because
// NVRTC crashes if the process exits while a thread is inside it, and would delay the helper's other work.
//
// The helper thread shares ownership with a kcache_pending, or with a blocking call of ClientPool. Any thread
// may call is_ready() and wait().
class AsyncCompile {
 public:
  AsyncCompile(std::shared_ptr<ClientPool> pool, Request request, bool bypasses_cache);

  // Returns whether the daemon has answered. In a forked child there is nothing to wait for, so it returns
  // true.
  bool is_ready() const { return stage_ != asked || generation_ != fork_generation(); }
  // Returns the program, or null if memory ran out. In a forked child, where the helper thread is gone, it
  // sends the request again.
  ProgramHandle wait();

  // After this call it is an error if the working directory changes, unless the request cannot depend on the
  // directory. It must be called before the compile is started.
  void remember_working_directory();

  // A blocking call that only borrows the helper's connection calls this instead of wait(). It returns the
  // daemon's answer, and sets `sent` to the request as it was sent.
  Result<Compiled> wait_for_answer(Request& sent);

  // Stores the daemon's answer and wakes the threads that wait. Only the first call has an effect.
  void finish(Result<Compiled> answer);

 private:
  friend class AsyncCompiles;
  // A compile passes through these stages in order. It is `concluding` while one waiting thread turns the
  // answer into a program.
  enum Stage : int { asked, answered, concluding, concluded };

  Result<Compiled> conclude(std::optional<Result<Compiled>> answer);
  Result<> check_directory() const;

  const std::shared_ptr<ClientPool> pool_;
  const Request request_;
  const bool bypasses_cache_;
  // This is the working directory at the start. It is empty if the request has no relative path in which to
  // look for files.
  std::string directory_;
  // Only the helper thread uses this copy of the request, until the answer has arrived.
  Request sent_;

  static inline ForkSafeMutex mutex;
  // These two members change under the mutex, and are also read without it.
  std::atomic<unsigned> generation_ = fork_generation();
  std::atomic<Stage> stage_ = asked;
  std::optional<Result<Compiled>> answer_ KCACHE_GUARDED_BY(mutex);
  ProgramHandle program_ KCACHE_GUARDED_BY(mutex);
};

// AsyncCompiles sends compiles to the daemons on one helper thread, which runs while there is work and has
// all signals blocked. A kcache_client owns one for kcache_start(), and a ClientPool owns one for threads
// that have no connection of their own. Any thread may call start().
class AsyncCompiles {
 public:
  Result<> start(const std::shared_ptr<AsyncCompile>& compile);

 private:
  struct Helper;
  static void work(const std::shared_ptr<Helper>& helper, const std::shared_ptr<ClientPool>& pool);

  static inline ForkSafeMutex mutex;
  std::shared_ptr<Helper> helper_ KCACHE_GUARDED_BY(mutex);
};

}  // namespace kcache::core

// This is the C handle of a compile that kcache_start() has started. The caller owns it.
struct kcache_pending {
  std::shared_ptr<kcache::core::AsyncCompile> compile;
};
