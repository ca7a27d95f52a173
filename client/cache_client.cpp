#include "client/cache_client.hpp"

#include <algorithm>

#include "client/exchange.hpp"
#include "client/personal_daemon.hpp"
#include "client/process_context.hpp"
#include "common/file_observer.hpp"
#include "common/invocation.hpp"
#include "common/nvrtc.hpp"

namespace kcache::core {

std::vector<Result<Compiled>> CacheClient::compile(std::span<Request> requests) {
  std::vector<Result<Compiled>> results(requests.size());
  const auto found = find_toolkit_once();
  if (!found) return std::vector<Result<Compiled>>(requests.size(), found.error());
  const auto bypass = environment_bypass();
  const Result<> toolkit = bypass ? *bypass : recall_toolkit();

  std::vector<Pending> pending;
  for (size_t index = 0; index < requests.size(); ++index) {
    Request& request = requests[index];
    const auto valid = validate(request);
    if (!valid || !toolkit) {
      results[index] = valid ? toolkit.error() : valid.error();
      continue;
    }
    request.toolkit = toolkit_seen_;
    if (has_exact_paths(request)) set_working_directory(request);
    pending.push_back({&request, &results[index]});
  }
  ask_daemons(std::move(pending));
  if (toolkit_state_ == ToolkitState::changed) return compile(requests);

  for (size_t index = 0; index < requests.size() && options_.fallback; ++index) {
    if (results[index]) continue;
    const Error error = results[index].error();
    if (error.code == ErrorCode::unreachable || is_decline(error.code))
      results[index] = compile_here(requests[index], error);
  }
  return results;
}

Result<> CacheClient::find_toolkit_once() {
  if (toolkit_known_) return {};
  auto toolkit = own_toolkit(options_.toolkit);
  if (!toolkit) return toolkit.error();
  toolkit_ = std::move(*toolkit);
  toolkit_known_ = true;
  return {};
}

// Requests name the toolkit as it was last seen, and check_toolkit() looks again while the daemon
// works. So the looking costs a hit no time.
Result<> CacheClient::recall_toolkit() {
  const auto is_settled = [](const ToolkitFile& file) { return file.seen.kind == FileKind::regular; };
  const bool recalled = toolkit_state_ != ToolkitState::changed && !toolkit_seen_.empty() &&
                        std::all_of(toolkit_seen_.begin(), toolkit_seen_.end(), is_settled);
  toolkit_state_ = recalled ? ToolkitState::recalled : ToolkitState::current;
  if (recalled || !toolkit_) return {};
  toolkit_seen_.clear();
  auto seen = observe_toolkit(*toolkit_);
  if (!seen) return seen.error();
  toolkit_seen_ = std::move(*seen);
  return {};
}

void CacheClient::check_toolkit() {
  if (toolkit_state_ != ToolkitState::recalled) return;
  const auto is_unchanged = [](const ToolkitFile& file) {
    return signature_of(file.path) == file.seen.signature;
  };
  const bool same = std::all_of(toolkit_seen_.begin(), toolkit_seen_.end(), is_unchanged);
  toolkit_state_ = same ? ToolkitState::current : ToolkitState::changed;
}

// A request moves on to the next daemon if this one is not there or lacks its toolkit.
void CacheClient::ask_daemons(std::vector<Pending> pending) {
  if (options_.endpoints.empty()) options_.endpoints = find_endpoints();
  streams_.resize(options_.endpoints.size());
  for (size_t endpoint = 0; endpoint < streams_.size() && !pending.empty(); ++endpoint) {
    std::vector<Pending> passed_on;
    const bool was_connected = streams_[endpoint] != nullptr;
    const auto start = std::chrono::steady_clock::now();
    Result<> asked = ask(endpoint, pending, passed_on);
    // The daemon may have been restarted since the stream was last used. A silent one gets no second chance.
    if (!asked && was_connected && std::chrono::steady_clock::now() - start < silence_limit) {
      asked = ask(endpoint, pending, passed_on);
    }
    for (const Pending& left : pending) {
      const bool was_declined = !*left.result && left.result->error().code == ErrorCode::unknown_toolkit;
      if (!was_declined) *left.result = asked.error();
      passed_on.push_back(left);
    }
    pending = std::move(passed_on);
  }
}

// Takes the requests that got an answer out of `pending`.
Result<> CacheClient::ask(size_t endpoint, std::vector<Pending>& pending, std::vector<Pending>& passed_on) {
  std::unique_ptr<ItemStream>& stream = streams_[endpoint];
  if (!stream) {
    auto connected = connect(options_.endpoints[endpoint]);
    if (!connected) return connected.error();
    stream = std::move(*connected);
  }
  std::vector<Request*> requests;
  requests.reserve(pending.size());
  for (const Pending& one : pending) requests.push_back(one.request);
  Result<> exchanged = exchange(
      *stream, requests, [this] { check_toolkit(); },
      [&](size_t index, Result<Compiled> result) {
        if (!result && result.error().code == ErrorCode::unknown_toolkit) passed_on.push_back(pending[index]);
        *std::exchange(pending[index].result, nullptr) = std::move(result);
      });
  std::erase_if(pending, [](const Pending& one) { return one.result == nullptr; });
  if (!exchanged) stream.reset();
  return exchanged;
}

Result<std::unique_ptr<ItemStream>> CacheClient::connect(const Endpoint& endpoint) const {
  auto stream = ItemStream::open(endpoint.socket);
  if (stream) return stream;
  if (endpoint.kind != Endpoint::Kind::personal || options_.kcached.empty()) {
    return Error{ErrorCode::unreachable, stream.error().message + ". " + advice_for(endpoint)};
  }
  std::vector<std::string> flags;
  if (toolkit_) flags = {"--toolkit", toolkit_->directory};
  const auto started = start_personal_daemon(options_.kcached, endpoint.socket, flags);
  if (!started) return Error{ErrorCode::unreachable, started.error().message};
  return ItemStream::open(endpoint.socket);
}

Result<Compiled> CacheClient::compile_here(const Request& request, const Error& bypass) const {
  const auto files = toolkit_ ? *toolkit_ : find_any_toolkit();
  const auto nvrtc = files ? Nvrtc::load(files->libraries) : files.error();
  if (!nvrtc)
    return Error{bypass.code, bypass.message + ". Compiling in-process failed too: " + nvrtc.error().message};
  if (!request.arch.empty()) {
    if (const auto known = nvrtc->info().check_arch(request.arch); !known) return known.error();
  }
  const std::vector<std::string> options = in_process_options(request);
  NvrtcCall call;
  call.name = request.name.c_str();
  call.source = request.source.text.c_str();
  for (const auto& set : request.header_sets) call.add_headers(set->headers);
  call.options = c_strings(options);
  call.name_expressions = c_strings(request.name_expressions);
  return Compiled{nvrtc->compile(call), Served::local, std::nullopt, bypass};
}

}  // namespace kcache::core
