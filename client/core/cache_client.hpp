#pragma once

#include <map>
#include <span>

#include "client/core/exchange.hpp"
#include "client/core/held_lease.hpp"
#include "client/toolkit/own_toolkit.hpp"
#include "client/transport/endpoints.hpp"

namespace kcache::core {

// A CacheClient gets requests compiled: by a daemon if one accepts them, and otherwise in this process. It
// keeps its streams open between calls.
//
// A ClientPool or a cachectl command owns it. It works on the calling thread and is not thread-safe, but it
// goes on working in a forked child.
class CacheClient {
 public:
  struct Options {
    // If this is empty, the client uses the result of find_endpoints().
    std::vector<Endpoint> endpoints;
    bool fallback = true;
    // If this is set, it is called when the personal daemon is wanted and is not listening.
    StartDaemon start_daemon = {};
    // A daemon that still sends heartbeats may go this long without ending any request.
    std::chrono::milliseconds patience = std::chrono::minutes(15);
  };

  // The constructor does no I/O.
  explicit CacheClient(Options options) : options_(std::move(options)) {}

  // Both functions fill in each request's toolkit and working directory. They return one result for each
  // request, in order.
  std::vector<Result<Compiled>> compile(std::span<Request> requests);
  Result<Compiled> compile(Request& request);

  // Asks the daemons, and never falls back to compiling in-process. It returns when every request has ended,
  // including those from `intake`.
  void run(std::deque<PendingRequest> requests, const Intake* intake = nullptr);

  // Makes calls about supplied results, under this process's secret and in one round trip. It returns one
  // result for each, in order. An error says why no daemon serves the call.
  std::vector<Result<Compiled>> call(std::span<BuildCall> calls);
  // Asks for a supplied result, and on a miss returns the lease to build it. That takes the stream with it.
  using FoundOrLease = std::variant<Compiled, std::unique_ptr<HeldLease>>;
  Result<FoundOrLease> find_or_lease(BuildRequest request, HeldLease::ReturnStream return_stream);
  // Uses the stream from now on, if it leads to one of the endpoints and there is no other to that one.
  void adopt_stream(const std::string& socket, std::unique_ptr<ItemStream> stream);

  bool is_connected_to(Endpoint::Kind kind) const;

  // Returns whether `result` calls for a compile in-process, and the options allow one.
  static bool must_fall_back(const Options& options, const Request& request, const Result<Compiled>& result);
  // Compiles the request in-process if it must. Otherwise it returns `result`.
  static Result<Compiled> fall_back(const Options& options, const Request& request, Result<Compiled> result);

 private:
  using Place = std::pair<const Tool*, std::string>;

  std::deque<PendingRequest> prepare(std::deque<PendingRequest> requests);
  Result<> prepare(Request& request);
  void ask_daemons(std::deque<PendingRequest> requests, const ExchangeOptions& exchange_options);
  Result<> ask(size_t endpoint, std::deque<PendingRequest>& requests, const ExchangeOptions& exchange_options,
               std::deque<PendingRequest>& passed_on);
  std::vector<Result<Compiled>> call_with(const Result<std::string>& secret, std::span<BuildCall> calls);
  void prepare_streams();
  bool has_stream(size_t endpoint);
  Result<std::unique_ptr<ItemStream>> take_stream(size_t endpoint);
  Result<std::unique_ptr<ItemStream>> connect(const Endpoint& endpoint);

  Options options_;
  std::map<Place, OwnToolkit> toolkits_;
  // There is one stream for each endpoint. It is null while the endpoint is not connected.
  std::vector<std::unique_ptr<ItemStream>> streams_;
  // No daemon is started before this time, so that one that fails to start does not delay every request.
  std::chrono::steady_clock::time_point next_start_;
};

}  // namespace kcache::core
