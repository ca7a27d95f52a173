#include "client/library/engine.hpp"

#include <unistd.h>

#include <thread>

#include "client/library/daemon_starter.hpp"
#include "client/library/early_compiles.hpp"
#include "client/library/tally.hpp"
#include "client/process_context.hpp"
#include "client/run_report.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

constexpr size_t most_own_connections = 16;

}  // namespace

// Counts a thread for as long as it is in a call with a connection of its own.
class Engine::Caller {
 public:
  explicit Caller(Engine& engine) : engine_(engine) {
    const std::lock_guard lock(state_mutex);
    if (std::exchange(engine.callers_generation_, generation_) != generation_) engine.callers_ = 0;
    has_connection_ = engine.callers_ < most_own_connections;
    if (has_connection_) ++engine.callers_;
  }
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() {
    const std::lock_guard lock(state_mutex);
    if (has_connection_ && engine_.callers_generation_ == generation_) --engine_.callers_;
  }

  bool has_connection() const { return has_connection_; }

 private:
  Engine& engine_;
  const unsigned generation_ = fork_generation();
  bool has_connection_ = false;
};

Engine::Engine(const kcache_client_options& options)
    : prints_log_(is_switched_on("KCACHE_LOG")),
      run_folder_(environment_value(run_folder_variable)),
      helper_(std::make_shared<EarlyCompiles>()),
      log_(options.log),
      log_context_(options.log_context) {
  if (options.socket != nullptr) options_.endpoints = {{Endpoint::Kind::named, options.socket}};
  options_.fallback = options.no_fallback == 0;
  if (options.start_daemon != 0 || is_switched_on("KCACHE_START_DAEMON"))
    options_.start_daemon = [](const std::string& /*socket*/) { return start_daemon_by_command(); };
  constexpr uint64_t year_ms = 31'536'000'000;
  if (options.timeout_milliseconds != 0)
    options_.patience = std::chrono::milliseconds(std::min(options.timeout_milliseconds, year_ms));
}

template <typename Use>
auto Engine::with_client(Use use) {
  std::unique_ptr<CacheClient> client;
  std::unique_lock lock(state_mutex);
  if (!idle_.empty()) {
    client = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  if (!client) client = std::make_unique<CacheClient>(options_);
  auto result = use(*client);
  lock.lock();
  if (idle_.size() < most_own_connections) idle_.push_back(std::move(client));
  return result;
}

Result<Compiled> Engine::compile(Request& request, bool bypasses_cache) {
  if (bypasses_cache) {
    const Result<> valid = validate(request);
    return conclude(request, valid ? bypass() : valid.error());
  }
  Result<Compiled> result = ask(request);
  note(request, result);
  return result;
}

Result<Compiled> Engine::ask(Request& request) {
  const Caller caller(*this);
  Result<Compiled> result = caller.has_connection()
                                ? with_client([&](CacheClient& client) { return client.compile(request); })
                                : std::move(ask_through_helper({&request, 1}).front());
  record(request, result);
  return result;
}

std::vector<Result<Compiled>> Engine::ask_through_helper(std::span<Request> requests) {
  std::vector<std::shared_ptr<EarlyCompile>> compiles;
  for (const Request& request : requests) {
    const auto& compile =
        compiles.emplace_back(std::make_shared<EarlyCompile>(shared_from_this(), request, false));
    compile->ignore_working_directory();
    if (const auto started = helper_->start(compile); !started)
      compile->finish(Error{ErrorCode::busy, started.error().message});
  }
  std::vector<Result<Compiled>> results;
  for (size_t index = 0; index < requests.size(); ++index) {
    Result<Compiled> answer = compiles[index]->wait_for_answer(requests[index]);
    results.push_back(CacheClient::fall_back(options_, requests[index], std::move(answer)));
  }
  return results;
}

std::vector<Result<Compiled>> Engine::compile_all(std::vector<Request>& requests) {
  const Caller caller(*this);
  auto results = caller.has_connection()
                     ? with_client([&](CacheClient& client) { return client.compile(requests); })
                     : ask_through_helper(requests);
  for (size_t index = 0; index < requests.size(); ++index) {
    record(requests[index], results[index]);
    note(requests[index], results[index]);
  }
  return results;
}

void Engine::run(std::deque<Errand> errands, const Intake& intake) {
  with_client([&](CacheClient& client) { return client.run(std::move(errands), &intake), true; });
}

Result<Compiled> Engine::conclude(const Request& request, Result<Compiled> result) {
  result = CacheClient::fall_back(options_, request, std::move(result));
  record(request, result);
  note(request, result);
  return result;
}

void Engine::record(const Request& request, const Result<Compiled>& result) const {
  if (!run_folder_.empty()) record_for_run(run_folder_, request, result);
}

void Engine::retract(const Compiled& compiled) {
  uncount(compiled);
  if (!run_folder_.empty()) retract_from_run(run_folder_, compiled);
}

void Engine::note(const Request& request, const Result<Compiled>& result) {
  count(result);
  if (!run_folder_.empty()) report_to_run(run_folder_, request, result);
  if (prints_log_) write_all(STDERR_FILENO, "kcache: " + log_line(request, result) + '\n');
  std::unique_lock lock(state_mutex);
  const kcache_log_callback log = log_;
  if (log == nullptr) return;
  const std::string line = log_line(request, result);
  if (std::exchange(logging_generation_, fork_generation()) != fork_generation()) logging_ = 0;
  ++logging_;
  lock.unlock();
  log(log_context_, line.c_str());
  lock.lock();
  --logging_;
}

void Engine::close_log() {
  for (;; std::this_thread::yield()) {
    const std::lock_guard lock(state_mutex);
    log_ = nullptr;
    if (logging_ == 0 || logging_generation_ != fork_generation()) return;
  }
}

}  // namespace kcache::core
