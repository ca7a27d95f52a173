#pragma once

#include <kcache/kcache.h>

#include "client/compiled.hpp"

namespace kcache::core {

// This process's counters. Under state_mutex.
extern kcache_counters counters;

// Both are for a request that has ended.
void count(const Result<Compiled>& result);
std::string log_line(const Request& request, const Result<Compiled>& result);

// Takes back the count of a request that a daemon served.
void uncount(const Compiled& compiled);

}  // namespace kcache::core
