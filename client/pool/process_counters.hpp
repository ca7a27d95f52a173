#pragma once

#include <kcache/kcache.h>

#include "client/process/event.hpp"

namespace kcache::core {

// Adds a request to this process's counters, or takes it back if the event is a retraction.
void count(const Event& event);

kcache_counters process_counters();

}  // namespace kcache::core
