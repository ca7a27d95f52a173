#include "client/library/process_counters.hpp"

#include "client/library/boundary.hpp"
#include "client/library/memo.hpp"
#include "client/process/fork_safety.hpp"
#include "common/base/text.hpp"

namespace kcache::core {
namespace {

// These are the process's counters, which all threads share. They leave out memo hits, which Memo counts
// itself.
struct ProcessCounters {
  static inline ForkSafeMutex mutex;
  static inline kcache_counters values KCACHE_GUARDED_BY(mutex) = {};
};

uint64_t& counter_for(ErrorCode bypass, kcache_counters& counters) {
  switch (bypass) {
    case ErrorCode::unreachable: return counters.unreachable;
    case ErrorCode::unknown_toolkit: return counters.unknown_toolkit;
    case ErrorCode::busy: return counters.busy;
    case ErrorCode::over_limit: return counters.over_limit;
    case ErrorCode::disabled: return counters.disabled;
    default: return counters.unsupported;
  }
}

uint64_t& counter_for(Served served, kcache_counters& counters) {
  // The counters are listed in the order of Served's enumerators.
  uint64_t* const by_served[] = {&counters.local, &counters.hits, &counters.compiled, &counters.joined};
  return *by_served[static_cast<size_t>(served)];
}

}  // namespace

void count(const Result<Compiled>& result) {
  const Lock lock(ProcessCounters::mutex);
  kcache_counters& counters = ProcessCounters::values;
  if (!result || result->output.status != status_success) ++counters.failed;
  if (!result) return;
  ++counter_for(result->served, counters);
  if (result->served == Served::hit) counters.saved_milliseconds += result->output.compile_ms;
  if (result->bypass) ++counter_for(result->bypass->code, counters);
}

void count_bypass(ErrorCode reason) {
  const Lock lock(ProcessCounters::mutex);
  ++ProcessCounters::values.local;
  ++counter_for(reason, ProcessCounters::values);
}

void uncount(const Compiled& compiled) {
  const Lock lock(ProcessCounters::mutex);
  kcache_counters& counters = ProcessCounters::values;
  if (compiled.output.status != status_success) --counters.failed;
  --counter_for(compiled.served, counters);
  if (compiled.served == Served::hit) counters.saved_milliseconds -= compiled.output.compile_ms;
}

std::string log_line(const std::string& name, const Result<Compiled>& result) {
  std::string line = name + ": ";
  if (!result) return printable(line + result.error().message);
  line += name_of(result->served);
  constexpr size_t shown_key_digits = 12;
  if (result->key) line += ", key " + result->key->hex().substr(0, shown_key_digits);
  if (result->output.status != status_success) line += ", with errors";
  if (result->bypass) line += ", because " + result->bypass->message;
  return printable(line);
}

}  // namespace kcache::core

kcache_status kcache_get_counters(kcache_counters* counters) {
  using namespace kcache::core;
  return guarded(
      [&] {
        const uint64_t memo_hits = Memo::hits();
        const Lock lock(ProcessCounters::mutex);
        kcache_counters values = ProcessCounters::values;
        values.memo_hits = memo_hits;
        return fill_struct(counters, values);
      },
      counters);
}
