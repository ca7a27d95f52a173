#include "client/library/engine.hpp"

#include <unistd.h>

#include <thread>

#include "client/library/daemon_starter.hpp"
#include "client/library/tally.hpp"
#include "client/process_context.hpp"
#include "client/run_report.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

// Those of a burst of threads are not kept for ever.
constexpr size_t most_idle_clients = 16;

}  // namespace

Engine::Engine(const kcache_client_options& options)
    : prints_log_(is_switched_on("KCACHE_LOG")),
      run_folder_(environment_value(run_folder_variable)),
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
  if (idle_.size() < most_idle_clients) idle_.push_back(std::move(client));
  return result;
}

Result<Compiled> Engine::compile(Request& request, bool bypasses_cache) {
  if (bypasses_cache) {
    const Result<> valid = validate(request);
    return conclude(request, valid ? bypass() : valid.error());
  }
  Result<Compiled> result = with_client([&](CacheClient& client) { return client.compile(request); });
  note(request, result);
  return result;
}

std::vector<Result<Compiled>> Engine::compile_all(std::vector<Request>& requests) {
  auto results = with_client([&](CacheClient& client) { return client.compile(requests); });
  for (size_t index = 0; index < requests.size(); ++index) note(requests[index], results[index]);
  return results;
}

void Engine::run(std::deque<Errand> errands, const Intake& intake) {
  with_client([&](CacheClient& client) { return client.run(std::move(errands), &intake), true; });
}

Result<Compiled> Engine::conclude(const Request& request, Result<Compiled> result) {
  result = CacheClient::fall_back(options_, request, std::move(result));
  note(request, result);
  return result;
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
