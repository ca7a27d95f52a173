#pragma once

#include <functional>
#include <span>
#include <string>

#include "client/compiled.hpp"
#include "client/item_stream.hpp"
#include "common/request.hpp"

namespace kcache::core {

// Puts requests to a daemon, all at once, and answers its questions from this process's files.
// `meanwhile` is called once the first are on their way. `done` is called with each request's index as it
// ends. If the stream breaks, that is the error, and the requests that are left get no call.
Result<> exchange(ItemStream& stream, std::span<Request* const> requests,
                  const std::function<void()>& meanwhile,
                  const std::function<void(size_t index, Result<Compiled>)>& done);

// The encoded items that answer these questions.
std::string answer_probes(uint64_t id, const ProbesQuestion& question);
std::string answer_fetch(uint64_t id, const FetchQuestion& question);

}  // namespace kcache::core
