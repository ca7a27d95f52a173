#pragma once

#include <variant>

#include "client/transport/item_stream.hpp"

// These are the client's steps for one supplied result. Each runs on the calling thread, on a stream that has
// no other open request.
namespace kcache::core {

// The daemon has the result, or gives a lease, or ends the request with an error of its own.
using BuildReply = std::variant<Compiled, LeaseQuestion, Error>;

// Receives the daemon's next reply to the request, and answers its probes meanwhile. An error means that the
// stream can no longer be used.
Result<BuildReply> await_build_reply(ItemStream& stream, uint64_t id, std::chrono::milliseconds patience,
                                     const ObservePaths& observe = {});

// Queues the files and the rest of a supply.
Result<> send_supply(ItemStream& stream, uint64_t id, const Supply& supply);

}  // namespace kcache::core
