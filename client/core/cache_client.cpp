#include "client/core/cache_client.hpp"

#include <unistd.h>

#include <algorithm>

#include "client/process/cancellation.hpp"
#include "client/process/process_context.hpp"
#include "client/process/run_trace.hpp"
#include "client/process/scope_secret.hpp"
#include "client/process/temporary_paths.hpp"
#include "client/toolkit/in_process.hpp"
#include "client/transport/silent_daemons.hpp"
#include "client/transport/wire.hpp"
#include "common/base/text.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

// Gives the request a slice in the summary and the trace of "cachectl run", which lasts until the request
// ends.
void add_to_trace(PendingRequest& pending) {
  // The trace is to show the job as it would run anyway, unless the caller wants a trace of its own.
  Request& request = *pending.compile();
  if (is_run_traced() && !std::exchange(request.trace, true)) request.trace_keeps_snapshots = true;
  pending.done = [slice = std::make_shared<TraceSlice>(request),
                  done = std::move(pending.done)](Result<Compiled> result) {
    slice->end(result);
    done(std::move(result));
  };
}

std::function<void(Result<Compiled>)> keep_in(Result<Compiled>& result) {
  return [&result](Result<Compiled> answer) { result = std::move(answer); };
}

// A daemon that does not know the field would serve the very entry that is to be replaced.
Error cannot_refresh() {
  return {ErrorCode::unsupported, "the running kcached is too old to replace entries. Restart it"};
}

}  // namespace

// The request names its toolkit as it was last seen. The client checks for a change while the daemon works,
// so the check adds no time to a hit. If the toolkit has changed, the request is sent again. Under
// "cachectl run", the request goes as a batch of one, because only batches are timed for the summary.
Result<Compiled> CacheClient::compile(Request& request) {
  const auto toolkit = toolkits_.find({request.tool, request.toolkit_place});
  if (toolkit == toolkits_.end() || !toolkit->second.is_settled() || !run_folder().empty())
    return std::move(compile({&request, 1}).front());
  if (const auto prepared = prepare(request); !prepared)
    return fall_back(options_, request, prepared.error());
  Result<Compiled> result;
  bool is_current = true;
  const auto check_toolkit = [&] { is_current = toolkit->second.is_current(); };
  ask_daemons({{&request, keep_in(result)}}, {options_.patience, check_toolkit});
  if (!is_current) return std::move(compile({&request, 1}).front());
  return fall_back(options_, request, std::move(result));
}

std::vector<Result<Compiled>> CacheClient::compile(std::span<Request> requests) {
  std::vector<Result<Compiled>> results(requests.size());
  std::deque<PendingRequest> pending;
  for (Request& request : requests) pending.push_back({&request, keep_in(results[pending.size()])});
  run(std::move(pending));
  for (size_t index = 0; index < requests.size(); ++index) {
    if (!results[index]) results[index] = fall_back(options_, requests[index], std::move(results[index]));
  }
  return results;
}

bool CacheClient::must_fall_back(const Options& options, const Request& request,
                                 const Result<Compiled>& result) {
  if (result || request.adds_toolkit) return false;
  const ErrorCode code = result.error().code;
  const bool is_unserved = code == ErrorCode::unreachable || is_decline(code);
  return code == ErrorCode::disabled || (options.fallback && is_unserved);
}

Result<Compiled> CacheClient::fall_back(const Options& options, const Request& request,
                                        Result<Compiled> result) {
  if (!must_fall_back(options, request, result)) return result;
  TraceSlice slice(request);
  result = compile_in_process(request, result.error());
  slice.end(result);
  return result;
}

void CacheClient::run(std::deque<PendingRequest> requests, const Intake* intake) {
  if (intake == nullptr) {
    ask_daemons(prepare(std::move(requests)), {options_.patience, nullptr, nullptr});
    return;
  }
  const Intake prepared_intake{intake->descriptor, [&] { return prepare(intake->take()); }};
  ask_daemons(prepare(std::move(requests)), {options_.patience, nullptr, &prepared_intake});
}

bool CacheClient::is_connected_to(Endpoint::Kind kind) const {
  for (size_t index = 0; index < streams_.size(); ++index) {
    if (streams_[index] && options_.endpoints[index].kind == kind) return true;
  }
  return false;
}

// Returns the requests that can be sent to a daemon, and ends each of the others with its error.
std::deque<PendingRequest> CacheClient::prepare(std::deque<PendingRequest> requests) {
  std::erase_if(toolkits_, [](const auto& known) { return !known.second.is_current(); });
  std::deque<PendingRequest> prepared;
  for (PendingRequest& pending : requests) {
    if (!run_folder().empty() && !pending.compile()->adds_toolkit) add_to_trace(pending);
    const Result<> ready = prepare(*pending.compile());
    if (ready) {
      prepared.push_back(std::move(pending));
    } else {
      pending.done(ready.error());
    }
  }
  return prepared;
}

Result<> CacheClient::prepare(Request& request) {
  if (auto valid = validate(request); !valid) return valid;
  if (auto bypass = environment_bypass(*request.tool)) return std::move(*bypass);
  const Place place{request.tool, request.toolkit_place};
  auto toolkit = toolkits_.find(place);
  if (toolkit == toolkits_.end()) {
    auto found = OwnToolkit::find(*place.first, place.second);
    if (!found) return found.error();
    toolkit = toolkits_.emplace(place, std::move(*found)).first;
  }
  const auto& files = toolkit->second.files();
  if (!files) return files.error();
  request.toolkit = *files;
  request.offers_toolkit = true;
  if (!request.adds_toolkit) request.refresh = environment_value(refresh_variable);
  if (request.tool->has_exact_paths(request)) set_working_directory(request);
  // Line information should lead to a source that stays, so a name must then be made up beyond doubt.
  request.name_is_temporary = request.tool->has_exact_paths(request)
                                  ? request.paths == PathMode::automatic && is_made_up_source(request.name)
                                  : is_temporary_name(request.name);
  return request.tool->prepare(request,
                               [&](const auto& use) { return with_own_compiler(toolkit->second, use); });
}

// Tries the endpoints in order. A request moves on to the next one if the daemon is unreachable or lacks its
// toolkit.
void CacheClient::ask_daemons(std::deque<PendingRequest> requests, const ExchangeOptions& exchange_options) {
  if (requests.empty()) return;
  prepare_streams();
  for (size_t endpoint = 0; endpoint < streams_.size() && !requests.empty(); ++endpoint) {
    std::deque<PendingRequest> passed_on;
    const bool was_connected = has_stream(endpoint);
    const auto start = std::chrono::steady_clock::now();
    Result<> asked = ask(endpoint, requests, exchange_options, passed_on);
    // The daemon may have been restarted since the stream was last used.
    if (!asked && was_connected &&
        std::chrono::steady_clock::now() - start < std::min(silence_limit, exchange_options.timeout)) {
      asked = ask(endpoint, requests, exchange_options, passed_on);
    }
    for (PendingRequest& unserved : requests) {
      // An earlier daemon's refusal of the toolkit is kept in preference to this daemon's error.
      if (!unserved.refusal || unserved.refusal->code != ErrorCode::unknown_toolkit)
        unserved.refusal = asked.error();
      passed_on.push_back(std::move(unserved));
    }
    requests = std::move(passed_on);
  }
  for (PendingRequest& unserved : requests)
    unserved.done(CancelScope::is_cancelled() ? CancelScope::error() : std::move(*unserved.refusal));
}

Result<> CacheClient::ask(size_t endpoint, std::deque<PendingRequest>& requests,
                          const ExchangeOptions& exchange_options, std::deque<PendingRequest>& passed_on) {
  auto stream = take_stream(endpoint);
  if (!stream) return stream.error();
  const auto on_ended = [&](PendingRequest pending, Result<Compiled> result) {
    Request* const request = pending.compile();
    BuildCall* const build = pending.build();
    if (build != nullptr) build->endpoint = endpoint;
    const bool is_refresh =
        build != nullptr ? !build->lease && !build->request.refresh.empty() : !request->refresh.empty();
    if (result && is_refresh && !result->is_refreshed) result = cannot_refresh();
    if (!result && result.error().code == ErrorCode::unknown_toolkit) {
      pending.refusal = result.error();
      passed_on.push_back(std::move(pending));
    } else if (result && request != nullptr && request->revise != nullptr &&
               request->revise(*request, result->output)) {
      requests.push_back(std::move(pending));
    } else {
      pending.done(std::move(result));
    }
  };
  Result<> exchanged = exchange(**stream, requests, exchange_options, on_ended);
  if (exchanged) {
    streams_[endpoint] = std::move(*stream);
  } else if ((*stream)->connection().fell_silent()) {
    note_silence(options_.endpoints[endpoint].socket);
  }
  return exchanged;
}

std::vector<Result<Compiled>> CacheClient::call(std::span<BuildCall> calls) {
  if (const auto disabled = disabled_bypass()) return {calls.size(), *disabled};
  auto results = call_with(scope_secret(), calls);
  // The calls have one secret, so a daemon that wants one has declined them all.
  const bool wants_secret =
      !results.empty() && !results[0] && results[0].error().code == ErrorCode::needs_secret;
  if (wants_secret && is_switched_on(create_scope_variable) && scope_secret())
    return call_with(create_scope_secret(), calls);
  return results;
}

std::vector<Result<Compiled>> CacheClient::call_with(const Result<std::string>& secret,
                                                     std::span<BuildCall> calls) {
  if (!secret) return {calls.size(), Error{ErrorCode::needs_secret, secret.error().message}};
  std::vector<Result<Compiled>> results(calls.size());
  std::deque<PendingRequest> pending;
  for (BuildCall& build : calls) {
    build.request.secret = *secret;
    if (build.request.refresh.empty()) build.request.refresh = environment_value(refresh_variable);
    pending.push_back({&build, keep_in(results[pending.size()])});
  }
  ask_daemons(std::move(pending), {options_.patience, nullptr});
  return results;
}

Result<CacheClient::FoundOrLease> CacheClient::find_or_lease(BuildRequest request,
                                                             HeldLease::ReturnStream return_stream) {
  BuildCall build{std::move(request)};
  Result<Compiled> result = std::move(call({&build, 1}).front());
  if (!result) return result.error();
  Result<FoundOrLease> answer;
  if (const size_t endpoint = build.endpoint; build.lease) {
    *answer = std::make_unique<HeldLease>(std::move(streams_[endpoint]), options_.endpoints[endpoint].socket,
                                          std::move(build), std::move(return_stream));
  } else {
    *answer = std::move(*result);
  }
  return answer;
}

void CacheClient::adopt_stream(const std::string& socket, std::unique_ptr<ItemStream> stream) {
  prepare_streams();
  const auto known = std::ranges::find(options_.endpoints, socket, &Endpoint::socket);
  const auto endpoint = static_cast<size_t>(known - options_.endpoints.begin());
  if (endpoint < streams_.size() && !streams_[endpoint]) streams_[endpoint] = std::move(stream);
}

void CacheClient::prepare_streams() {
  if (options_.endpoints.empty()) options_.endpoints = find_endpoints();
  streams_.resize(options_.endpoints.size());
}

bool CacheClient::has_stream(size_t endpoint) {
  if (streams_[endpoint] && !streams_[endpoint]->connection().has_socket()) streams_[endpoint].reset();
  return streams_[endpoint] != nullptr;
}

// A stream is out of `streams_` while it is in use, so that an exception does not leave a half-used one
// behind.
Result<std::unique_ptr<ItemStream>> CacheClient::take_stream(size_t endpoint) {
  if (CancelScope::is_cancelled()) return CancelScope::error();
  const std::string& socket = options_.endpoints[endpoint].socket;
  if (is_silent(socket) || (!streams_[endpoint] && is_silent_to_others(socket)))
    return Error{ErrorCode::unreachable, "kcached at " + socket + " has stopped answering"};
  if (streams_[endpoint]) return std::move(streams_[endpoint]);
  return connect(options_.endpoints[endpoint]);
}

Result<std::unique_ptr<ItemStream>> CacheClient::connect(const Endpoint& endpoint) {
  const auto start = std::chrono::steady_clock::now();
  // A connection that fails this slowly has timed out, so the daemon exists but does not answer.
  const auto note_if_slow = [&] {
    if (std::chrono::steady_clock::now() - start > silence_limit / 2) note_silence(endpoint.socket);
  };
  bool has_tried_start = false;
  const StartDaemon start_daemon = [&](const std::string& socket) {
    note_if_slow();
    has_tried_start = true;
    Result<> started = options_.start_daemon(socket);
    if (!started && !CancelScope::is_cancelled())
      next_start_ = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    return started;
  };
  const bool may_start = options_.start_daemon && start >= next_start_;
  auto connected = connect_to_first({&endpoint, 1}, may_start ? start_daemon : nullptr);
  if (connected) return std::make_unique<ItemStream>(std::move(connected->connection));
  if (!has_tried_start) note_if_slow();
  return connected.error();
}

}  // namespace kcache::core
