#pragma once

#include <atomic>
#include <deque>
#include <functional>

#include "client/transport/item_stream.hpp"

namespace kcache::core {

// A PendingRequest is a request that has not ended yet. Whoever made it keeps the request alive until `done`
// has been called.
struct PendingRequest {
  Request* request = nullptr;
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
