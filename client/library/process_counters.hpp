#pragma once

#include <kcache/kcache.h>

#include "common/request/compiled.hpp"

namespace kcache::core {

// Both functions take a request that has ended. The first adds it to this process's counters, and the second
// returns its line for the log.
void count(const Result<Compiled>& result);
std::string log_line(const std::string& name, const Result<Compiled>& result);

// Counts a request that the program goes on to compile with its own library.
void count_bypass(ErrorCode reason);
// Takes back the count of a request that a daemon served.
void uncount(const Compiled& compiled);

}  // namespace kcache::core
