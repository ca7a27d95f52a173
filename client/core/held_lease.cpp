#include "client/core/held_lease.hpp"

#include "client/process/background.hpp"
#include "client/transport/silent_daemons.hpp"
#include "common/request/file_set.hpp"

namespace kcache::core {

HeldLease::HeldLease(std::unique_ptr<ItemStream> stream, std::string socket, BuildCall call,
                     ReturnStream return_stream)
    : socket_(std::move(socket)), call_(std::move(call)), return_stream_(std::move(return_stream)) {
  shared_->stream = std::move(stream);
  const auto started = start_thread([shared = shared_, id = lease_.id, period = lease_.terms.period] {
    while (!shared->should_stop.wait(std::chrono::steady_clock::now() + period)) {
      shared->stream->send(id, encode_building(id));
      if (!shared->stream->transmit()) break;
    }
    shared->has_stopped.open();
  });
  // Without the thread, the only loss is that others do not wait long for this build.
  if (!started) shared_->has_stopped.open();
}

HeldLease::~HeldLease() {
  auto stream = take_stream();
  if (!stream) return;
  stream->send(lease_.id, encode_cancel(lease_.id));
  if (stream->transmit()) return_stream_(socket_, std::move(stream));
}

std::unique_ptr<ItemStream> HeldLease::take_stream() {
  if (generation_ != fork_generation()) return nullptr;
  const CancelScope never(nullptr);
  shared_->should_stop.open();
  shared_->has_stopped.wait();
  return std::move(shared_->stream);
}

Result<Compiled> HeldLease::supply(const Supply& supply, std::chrono::milliseconds patience) {
  if (const auto whole = check_code_is_whole(supply.files); !whole) return whole.error();
  auto stream = take_stream();
  if (!stream) return Error{ErrorCode::unsupported, "the build was begun by the parent process"};
  call_.supply = &supply;
  Result<Compiled> receipt;
  std::deque<PendingRequest> pending = {{&call_, nullptr}};
  const auto exchanged =
      exchange(*stream, pending, {patience, nullptr},
               [&](const PendingRequest& /*ended*/, auto result) { receipt = std::move(result); });
  if (stream->connection().fell_silent()) note_silence(socket_);
  if (!exchanged) return exchanged.error();
  return_stream_(socket_, std::move(stream));
  return receipt;
}

}  // namespace kcache::core
