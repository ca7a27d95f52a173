#include "client/library/tally.hpp"

#include "client/fork_safety.hpp"
#include "client/library/boundary.hpp"
#include "common/text.hpp"

namespace kcache::core {
namespace {

uint64_t& counter_for(ErrorCode bypass) {
  switch (bypass) {
    case ErrorCode::unreachable: return counters.unreachable;
    case ErrorCode::unknown_toolkit: return counters.unknown_toolkit;
    case ErrorCode::busy: return counters.busy;
    case ErrorCode::over_limit: return counters.over_limit;
    case ErrorCode::disabled: return counters.disabled;
    default: return counters.unsupported;
  }
}

uint64_t& counter_for(Served served) {
  uint64_t* const by_served[] = {&counters.local, &counters.hits, &counters.compiled, &counters.joined};
  return *by_served[static_cast<size_t>(served)];
}

}  // namespace

constinit kcache_counters counters{};

void count(const Result<Compiled>& result) {
  const std::lock_guard lock(state_mutex);
  if (!result || result->output.status != nvrtc_success) ++counters.failed;
  if (!result) return;
  ++counter_for(result->served);
  if (result->served == Served::hit) counters.saved_milliseconds += result->output.compile_ms;
  if (result->bypass) ++counter_for(result->bypass->code);
}

void uncount(const Compiled& compiled) {
  const std::lock_guard lock(state_mutex);
  if (compiled.output.status != nvrtc_success) --counters.failed;
  --counter_for(compiled.served);
  if (compiled.served == Served::hit) counters.saved_milliseconds -= compiled.output.compile_ms;
}

std::string log_line(const Request& request, const Result<Compiled>& result) {
  std::string line = (request.is_link() ? "link" : request.name) + ": ";
  if (!result) return printable(line + result.error().message);
  line += name_of(result->served);
  if (result->key) line += ", key " + result->key->hex().substr(0, 12);
  if (result->output.status != nvrtc_success) line += ", with errors";
  if (result->bypass) line += ", because " + result->bypass->message;
  return printable(line);
}

}  // namespace kcache::core

kcache_status kcache_get_counters(kcache_counters* counters) {
  using namespace kcache::core;
  return guarded(
      [&] {
        const std::lock_guard lock(state_mutex);
        return fill_struct(counters, kcache::core::counters);
      },
      counters);
}
