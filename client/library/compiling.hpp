#pragma once

#include <span>

#include "client/pool/client_pool.hpp"
#include "client/programs/program.hpp"
#include "client/programs/source.hpp"

// These functions turn sources and links into programs. They block, and any thread may call them. A failure
// gives a program that holds the error.
namespace kcache::core {

// Returns the source's request, with the architecture and the driver filled in. An error is counted as a
// failed request.
Result<Request> request_of(const kcache_source& source);

ProgramHandle compile_program(ClientPool& pool, const kcache_source& source);
ProgramHandle compile_program(ClientPool& pool, const kcache_link& link);

// These send all requests at once, so that the daemon works on them in parallel.
std::vector<ProgramHandle> compile_programs(ClientPool& pool, std::span<const kcache_source* const> sources);
std::vector<ProgramHandle> compile_programs(ClientPool& pool, std::span<const kcache_link* const> links);

// These two return a copy that means the same on any thread: the current device is that of this thread.
Result<kcache_source> for_any_thread(kcache_source source);
Result<kcache_link> for_any_thread(kcache_link link);

}  // namespace kcache::core
