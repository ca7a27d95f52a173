#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <variant>

#include "client/transport/item_stream.hpp"

namespace kcache::core {

// Holds a request for a supplied result, and how far it has come.
struct BuildCall {
  struct Lease {
    uint64_t id = 0;
    LeaseQuestion terms;
  };

  BuildRequest request;
  // This answers the daemon's lease. Without it, a lease ends the exchange with an empty result, and a later
  // exchange on the same stream may go on from there.
  const Supply* supply = nullptr;
  std::optional<Lease> lease = {};
  // The CacheClient notes here which of its endpoints has answered.
  size_t endpoint = 0;
};

// A PendingRequest is a request that has not ended yet. Whoever made it keeps the request alive until `done`
// has been called.
struct PendingRequest {
  // Each returns null if the request is of the other kind.
  Request* compile() const { return request.index() == 0 ? std::get<0>(request) : nullptr; }
  BuildCall* build() const { return request.index() == 1 ? std::get<1>(request) : nullptr; }

  std::variant<Request*, BuildCall*> request;
  std::function<void(Result<Compiled>)> done;
  // This says why the last daemon did not serve the request.
  std::optional<Error> refusal = {};
  // Another thread may set this flag to withdraw the request. The daemon is told at its next heartbeat.
  const std::atomic<bool>* is_withdrawn = nullptr;
};

// An Intake supplies further requests while others are under way. The caller of the exchange owns it, and
// `take` is called on that caller's thread.
struct Intake {
  // This descriptor is readable when `take` has requests to return.
  int descriptor = -1;
  std::function<std::deque<PendingRequest>()> take;
};

struct ExchangeOptions {
  // A daemon that still sends heartbeats may go this long without ending any request.
  std::chrono::milliseconds timeout;
  // If this is set, it is called once the first requests have been sent.
  std::function<void()> after_sending;
  const Intake* intake = nullptr;
};

// Sends the requests to a daemon without waiting for each in turn, and answers its questions from this
// process's files. It calls `ended` for each request as it ends. If the stream breaks, it returns that error
// and leaves the unfinished requests in `requests`.
Result<> exchange(ItemStream& stream, std::deque<PendingRequest>& requests, const ExchangeOptions& options,
                  const std::function<void(PendingRequest, Result<Compiled>)>& ended);

}  // namespace kcache::core
