#pragma once

#include "client/pool/client_pool.hpp"
#include "client/programs/program.hpp"

namespace kcache::core {

// A PendingProgram is a program that is being made while its caller does something else.
//
// A plain compile is sent over a SharedConnection. The first thread that finds it answered turns the answer
// into a program, or hands it to the background if it must be compiled in-process. So a compile that nobody
// asks for again costs the process nothing more. Work of several steps, such as a link, runs in the
// background from the start.
//
// A kcache_pending owns it together with its background task. Any thread may call it.
class PendingProgram : public std::enable_shared_from_this<PendingProgram> {
 public:
  // `make` does the whole work on the calling thread. A forked child, which has none of its parent's threads,
  // uses it to start over. `requests` are the sources that the work compiles.
  PendingProgram(std::shared_ptr<ClientPool> pool, const std::vector<const Request*>& requests,
                 std::function<ProgramHandle()> make);

  // Call one of these two, once. Without a connection, the request bypasses the cache.
  Result<> start_request(SharedConnection* connection, Request request);
  Result<> start_in_background();

  // Returns true when program() can be called. See Latch::wait().
  bool wait(Latch::Deadline deadline);
  // Returns null if memory has run out.
  ProgramHandle program() const;
  // Makes the program one with the error `cancelled`, unless it is finished already.
  void cancel();

 private:
  void conclude(SharedRequest& asked);
  Result<> run_task(std::function<ProgramHandle()> task);
  void finish(ProgramHandle program);

  const std::shared_ptr<ClientPool> pool_;
  const std::function<ProgramHandle()> make_;
  // This fails if the working directory has changed, and the sources may depend on it.
  const std::function<Result<>()> check_directory_;
  std::atomic<bool> is_cancelled_ = false;
  Latch finished_;

  static inline ForkSafeMutex mutex;
  unsigned generation_ KCACHE_GUARDED_BY(mutex) = fork_generation();
  // This is null once a thread has taken it upon itself to conclude the request.
  std::shared_ptr<SharedRequest> asked_ KCACHE_GUARDED_BY(mutex);
  ProgramHandle program_ KCACHE_GUARDED_BY(mutex);
};

}  // namespace kcache::core

// This is the C handle of a compile or a link that has been started.
struct kcache_pending {
  std::shared_ptr<kcache::core::PendingProgram> program;
  // This is the function that the client's options give to cancel a wait.
  std::function<bool()> should_cancel;
};
