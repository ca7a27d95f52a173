#include "client/pool/client_pool.hpp"
#include "client/process/fork_safety.hpp"

namespace kcache::core {
namespace {

// These are the process's counters, which all threads share. They leave out memo hits, which Memo counts
// itself.
struct ProcessCounters {
  static inline ForkSafeMutex mutex;
  static inline kcache_counters values KCACHE_GUARDED_BY(mutex) = {};
};

// Each counter has the outcome or the code that raises it.
constexpr std::pair<std::string_view, uint64_t kcache_counters::*> counters_by_word[] = {
    {"hit", &kcache_counters::hits},
    {"compiled", &kcache_counters::compiled},
    {"missed", &kcache_counters::compiled},
    {"joined", &kcache_counters::joined},
    {"local", &kcache_counters::local},
    {Event::not_served, &kcache_counters::local},
    {"unreachable", &kcache_counters::unreachable},
    {"unknown_toolkit", &kcache_counters::unknown_toolkit},
    {"busy", &kcache_counters::busy},
    {"over_limit", &kcache_counters::over_limit},
    {"disabled", &kcache_counters::disabled}};

uint64_t& counter_for(std::string_view word, kcache_counters& counters) {
  for (const auto& [known, counter] : counters_by_word) {
    if (known == word) return counters.*counter;
  }
  return counters.unsupported;
}

}  // namespace

void count(const Event& event) {
  const auto add = [&](uint64_t& counter, uint64_t amount) {
    counter = event.kind == Event::Kind::retraction ? counter - amount : counter + amount;
  };
  const Lock lock(ProcessCounters::mutex);
  kcache_counters& counters = ProcessCounters::values;
  if (event.has_failed) add(counters.failed, 1);
  if (event.has_failed && event.outcome == Event::not_served) return;
  add(counter_for(event.outcome, counters), 1);
  add(counters.saved_milliseconds, event.saved_ms);
  if (!event.code.empty()) add(counter_for(event.code, counters), 1);
}

kcache_counters process_counters() {
  const Lock lock(ProcessCounters::mutex);
  return ProcessCounters::values;
}

}  // namespace kcache::core
