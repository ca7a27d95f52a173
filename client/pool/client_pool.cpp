#include "client/pool/client_pool.hpp"

#include <unistd.h>

#include <thread>

#include "client/pool/boundary.hpp"
#include "client/process/process_context.hpp"
#include "client/process/run_trace.hpp"
#include "client/recording/run_recording.hpp"
#include "common/base/text.hpp"
#include "common/os/linux_interfaces.hpp"
#include "common/tools/validation.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_own_connections = 16;

std::string log_line(const Event& event) {
  std::string line = event.name;
  if (event.is_supplied) line = event.tool + (line.empty() ? "" : " ") + line;
  if (event.outcome == Event::not_served) return printable(line + ": " + event.cause);
  if (event.kind == Event::Kind::put && event.outcome != name_of(Served::stored))
    return printable(line + ": not stored, because " +
                     (event.code.empty() ? "the key has an entry" : event.cause));
  line += ": " + event.outcome;
  if (!event.key.empty()) line += ", key " + event.short_key();
  if (event.has_failed) line += ", with errors";
  if (!event.code.empty()) line += ", because " + event.cause;
  return printable(line);
}

}  // namespace

// A Caller reserves one of the pool's connections for its thread, if one is left. It is a local variable of
// one call, and gives up the reservation when that call ends.
class ClientPool::Caller {
 public:
  explicit Caller(ClientPool& pool) : pool_(pool) {
    const Lock lock(mutex);
    // The threads that were counted before a fork do not exist in the child.
    if (pool.callers_generation_ != generation_) {
      pool.callers_generation_ = generation_;
      pool.callers_ = 0;
    }
    has_connection_ = pool.callers_ < max_own_connections;
    if (has_connection_) ++pool.callers_;
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() {
    const Lock lock(mutex);
    if (has_connection_ && pool_.callers_generation_ == generation_) --pool_.callers_;
  }

  bool has_connection() const { return has_connection_; }

 private:
  ClientPool& pool_;
  const unsigned generation_ = fork_generation();
  bool has_connection_ = false;
};

ClientPool::ClientPool(const kcache_client_options& options)
    : prints_log_(is_switched_on("KCACHE_LOG")),
      is_watched_(prints_log_ || options.log != nullptr || !run_folder().empty()),
      log_(options.log),
      log_context_(options.log_context) {
  if (options.socket != nullptr) options_.endpoints = {{Endpoint::Kind::named, options.socket}};
  options_.fallback = options.no_fallback == 0;
  if (options.start_daemon != 0 || is_switched_on("KCACHE_START_DAEMON"))
    options_.start_daemon = start_daemon_by_command;
  if (options.timeout_milliseconds != 0) options_.patience = at_most_a_year(options.timeout_milliseconds);
}

template <typename Use>
auto ClientPool::with_client(Use use) {
  std::unique_ptr<CacheClient> client;
  if (const Lock lock(mutex); !idle_.empty()) {
    client = std::move(idle_.back());
    idle_.pop_back();
  }
  if (!client) client = std::make_unique<CacheClient>(options_);
  auto result = use(*client);
  const Lock lock(mutex);
  if (idle_.size() < max_own_connections) idle_.push_back(std::move(client));
  return result;
}

Result<Compiled> ClientPool::compile(Request& request, bool bypasses_cache) {
  if (bypasses_cache) {
    if (const auto valid = validate(request); !valid) return conclude(request, valid.error());
    return conclude(request, bypass());
  }
  Result<Compiled> result = ask(request);
  note(request, result);
  return result;
}

Result<Compiled> ClientPool::ask(Request& request) {
  const Caller caller(*this);
  Result<Compiled> result;
  if (caller.has_connection()) {
    result = with_client([&](CacheClient& client) { return client.compile(request); });
  } else {
    result = std::move(ask_through_helper({&request, 1}).front());
  }
  record_for_run(request, result);
  return result;
}

std::vector<Result<Compiled>> ClientPool::ask_through_helper(std::span<Request> requests) {
  std::vector<std::shared_ptr<SharedRequest>> asked;
  for (const Request& request : requests) {
    const auto& one = asked.emplace_back(std::make_shared<SharedRequest>(request));
    if (const auto started = shared_connection_.start(shared_from_this(), one); !started)
      one->finish(Error{ErrorCode::busy, started.error().message});
  }
  std::vector<Result<Compiled>> results;
  for (size_t index = 0; index < requests.size(); ++index) {
    const bool is_answered = asked[index]->wait();
    if (!is_answered) asked[index]->withdraw();
    Result<Compiled> answer = is_answered ? asked[index]->take_answer(requests[index]) : CancelScope::error();
    results.push_back(CacheClient::fall_back(options_, requests[index], std::move(answer)));
  }
  return results;
}

std::vector<Result<Compiled>> ClientPool::compile_all(std::vector<Request>& requests) {
  const Caller caller(*this);
  std::vector<Result<Compiled>> results;
  if (caller.has_connection()) {
    results = with_client([&](CacheClient& client) { return client.compile(requests); });
  } else {
    results = ask_through_helper(requests);
  }
  for (size_t index = 0; index < requests.size(); ++index) {
    record_for_run(requests[index], results[index]);
    note(requests[index], results[index]);
  }
  return results;
}

void ClientPool::run(std::deque<PendingRequest> requests, const Intake& intake) {
  with_client([&](CacheClient& client) {
    client.run(std::move(requests), &intake);
    // with_client() needs a value to pass on.
    return true;
  });
}

Result<Compiled> ClientPool::conclude(const Request& request, Result<Compiled> result) {
  result = CacheClient::fall_back(options_, request, std::move(result));
  record_for_run(request, result);
  note(request, result);
  return result;
}

std::vector<Result<Compiled>> ClientPool::call(std::span<BuildCall> calls) {
  return with_client([&](CacheClient& client) { return client.call(calls); });
}

Result<CacheClient::FoundOrLease> ClientPool::find_or_lease(const BuildRequest& request) {
  const auto return_stream = [self = shared_from_this()](const std::string& socket, auto stream) {
    self->with_client([&](CacheClient& client) {
      client.adopt_stream(socket, std::move(stream));
      return true;
    });
  };
  return with_client([&](CacheClient& client) { return client.find_or_lease(request, return_stream); });
}

void ClientPool::retract(const Request& request, const Compiled& compiled) {
  Event event;
  event.tool = request.tool->name();
  event.kind = Event::Kind::retraction;
  event.set_outcome(compiled);
  count(event);
  report_to_run(std::move(event));
}

void ClientPool::note(const Request& request, const Result<Compiled>& result, OnError on_error) {
  Event event = Event::of(result);
  if (!result && on_error == OnError::caller_compiles) event.has_failed = false;
  count(event);
  if (!is_watched_) return;
  event.set_request(request, result);
  report(std::move(event));
}

void ClientPool::note(const BuildRequest& request, const Result<Compiled>& result) {
  Event event = Event::of(result);
  if (request.operation == BuildRequest::Operation::put) event.kind = Event::Kind::put;
  if (event.kind == Event::Kind::request) count(event);
  if (!is_watched_) return;
  event.tool = request.tool;
  event.name = request.name;
  event.is_supplied = true;
  event.is_get = event.kind == Event::Kind::request && request.operation != BuildRequest::Operation::build;
  if (event.kind == Event::Kind::put && result) {
    // The caller has just built what it puts, and no slice has timed that.
    const uint64_t now_us = trace_clock_us();
    event.duration_us = std::min(result->output.compile_ms * 1000, now_us);
    event.start_us = now_us - event.duration_us;
    event.process = static_cast<uint32_t>(getpid());
    event.thread = static_cast<uint32_t>(thread_id());
  }
  report(std::move(event));
}

void ClientPool::report(Event event) {
  const std::string line = log_line(event);
  report_to_run(std::move(event));
  if (prints_log_) write_all(STDERR_FILENO, "kcache: " + line + '\n');
  kcache_log_callback log = nullptr;
  {
    const Lock lock(mutex);
    if (log_ == nullptr) return;
    log = log_;
    if (logging_generation_ != fork_generation()) {
      logging_generation_ = fork_generation();
      logging_ = 0;
    }
    ++logging_;
  }
  log(log_context_, line.c_str());
  const Lock lock(mutex);
  --logging_;
}

void ClientPool::close_log() {
  for (;;) {
    {
      const Lock lock(mutex);
      log_ = nullptr;
      if (logging_ == 0 || logging_generation_ != fork_generation()) return;
    }
    std::this_thread::yield();
  }
}

}  // namespace kcache::core
