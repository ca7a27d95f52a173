#pragma once

#include <string>

#include "common/files/probe.hpp"

namespace kcache::core {

// Observes a toolkit's library, with its digest. Hashing a toolkit is a quarter of a daemon's start, so
// digests are kept in the file `memo` for the next daemon. One is used while the machine has not been booted
// again and the library's signature is the same, just as if the first daemon had gone on running.
Observation observe_library(const std::string& path, const std::string& memo);

}  // namespace kcache::core
