#include "client/core/held_lease.hpp"

#include "client/process/background.hpp"
#include "client/transport/silent_daemons.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {

HeldLease::HeldLease(std::unique_ptr<ItemStream> stream, std::string socket, uint64_t id,
                     const LeaseQuestion& terms)
    : socket_(std::move(socket)), id_(id), terms_(terms) {
  shared_->stream = std::move(stream);
  const auto started = start_thread([shared = shared_, id, period = terms.period] {
    while (!shared->should_stop.wait(std::chrono::steady_clock::now() + period)) {
      shared->stream->send(id, encode_building(id));
      if (!shared->stream->transmit()) break;
    }
    shared->has_stopped.open();
  });
  // Without the thread, the only loss is that others do not wait long for this build.
  if (!started) shared_->has_stopped.open();
}

// Closing the connection would end the lease too, but would count as a client that broke off.
HeldLease::~HeldLease() {
  const auto stream = take_stream();
  if (!stream) return;
  stream->send(id_, encode_cancel(id_));
  static_cast<void>(stream->transmit());
}

std::unique_ptr<ItemStream> HeldLease::take_stream() {
  if (generation_ != fork_generation()) return nullptr;
  const CancelScope never(nullptr);
  shared_->should_stop.open();
  shared_->has_stopped.wait();
  return std::move(shared_->stream);
}

Result<Compiled> HeldLease::supply(const Supply& supply, std::chrono::milliseconds patience) {
  const uint64_t size = supply.files.size() + supply.probes.packed().size();
  if (size > terms_.max_result_bytes) return too_large_to_supply(size, terms_.max_result_bytes);
  if (const auto whole = check_code_is_whole(supply.files); !whole) return whole.error();
  const auto stream = take_stream();
  if (!stream) return Error{ErrorCode::unsupported, "the build was begun by the parent process"};
  if (const auto sent = send_supply(*stream, id_, supply); !sent) return sent.error();
  auto reply = await_build_reply(*stream, id_, patience);
  if (stream->connection().fell_silent()) note_silence(socket_);
  if (!reply) return reply.error();
  if (auto* receipt = std::get_if<Compiled>(&*reply)) return std::move(*receipt);
  if (auto* error = std::get_if<Error>(&*reply)) return std::move(*error);
  return stream->broken("gave a second lease");
}

}  // namespace kcache::core
