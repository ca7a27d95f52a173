#pragma once

#include "client/core/exchange.hpp"
#include "client/process/cancellation.hpp"

namespace kcache::core {

// Holds a daemon's lease, and its stream, while the caller builds. A thread of its own sends the signs of
// life, so that the daemon can tell a process that builds from one that has been stopped.
//
// The build owns it, and one thread uses it at a time. Destroying it gives up the lease. In a forked child
// it does nothing, as the lease is still the parent's.
class HeldLease {
 public:
  // This gets the stream once the lease has ended, if it can still be used.
  using ReturnStream = std::function<void(const std::string& socket, std::unique_ptr<ItemStream>)>;

  HeldLease(std::unique_ptr<ItemStream> stream, std::string socket, BuildCall call,
            ReturnStream return_stream);
  HeldLease(const HeldLease&) = delete;
  HeldLease& operator=(const HeldLease&) = delete;
  ~HeldLease();

  const LeaseQuestion& terms() const { return lease_.terms; }
  // Returns the daemon's receipt, which has the entry's key. Call it at most once.
  Result<Compiled> supply(const Supply& supply, std::chrono::milliseconds patience);

 private:
  // The thread shares this, and alone uses the stream until it has opened `has_stopped`.
  struct SharedWithThread {
    std::unique_ptr<ItemStream> stream;
    Latch should_stop;
    Latch has_stopped;
  };

  // Stops the thread. Returns null in a forked child, and when it is called again.
  std::unique_ptr<ItemStream> take_stream();

  const std::shared_ptr<SharedWithThread> shared_ = std::make_shared<SharedWithThread>();
  const std::string socket_;
  BuildCall call_;
  const BuildCall::Lease lease_ = call_.lease.value();
  const ReturnStream return_stream_;
  const unsigned generation_ = fork_generation();
};

}  // namespace kcache::core
