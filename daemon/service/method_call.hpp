#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include "daemon/service/event_loop.hpp"
#include "daemon/service/grpc_status.hpp"
#include "daemon/service/methods.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/quotas.hpp"

namespace kcache::core {

// One call of a Method over gRPC. It lives while an operation is pending.
class MethodCall : public std::enable_shared_from_this<MethodCall> {
 public:
  struct Context {
    EventLoop& loop;
    grpc::AsyncGenericService& service;
    const Methods& methods;
    Executor& threads;
    Quotas& quotas;
    const std::string& admin_address;
  };

  explicit MethodCall(const Context& context) : context_(context) {}

  static void await(const Context& context) {
    const auto call = std::make_shared<MethodCall>(context);
    context.service.RequestCall(&call->grpc_, &call->stream_, context.loop.queue(), context.loop.queue(),
                                EventLoop::tag([call](bool ok) {
                                  if (!ok) return;
                                  call->begin();
                                  await(call->context_);
                                }));
  }

 private:
  void begin() {
    const auto found = context_.methods.find(grpc_.method());
    if (found == context_.methods.end())
      return finish({grpc::StatusCode::UNIMPLEMENTED, "this kcached has no such method"});
    method_ = &found->second;
    const auto peer = method_->is_anonymous ? identify_user(grpc_.peer())
                                            : identify_peer(grpc_.peer(), context_.admin_address);
    auto turn =
        peer ? context_.quotas.take(peer->uid, method_->blocks ? Resource::slow_calls : Resource::quick_calls)
             : peer.error();
    if (!turn) return finish(status_of(turn.error()));
    peer_ = *peer;
    turn_ = std::move(*turn);
    read();
  }

  void read() {
    stream_.Read(&incoming_, EventLoop::tag([self = shared_from_this()](bool ok) {
      if (!ok)
        return self->finish(self->method_->is_stream
                                ? grpc::Status::OK
                                : grpc::Status(grpc::StatusCode::INVALID_ARGUMENT, "no request"));
      if (!self->method_->blocks) return self->respond(self->answer());
      // Moved all the way, so that the call ends on the loop.
      self->context_.threads.post([call = self]() mutable {
        EventLoop& loop = call->context_.loop;
        auto response = call->answer();
        loop.post([call = std::move(call), response = std::move(response)] { call->respond(response); });
      });
    }));
  }

  Result<std::string> answer() {
    grpc::Slice bytes;
    if (!incoming_.DumpToSingleSlice(&bytes).ok())
      return Error{ErrorCode::invalid_argument, "the request is malformed"};
    return method_->answer(peer_, std::string(bytes.begin(), bytes.end()));
  }

  void respond(const Result<std::string>& response) {
    if (!response) return finish(status_of(response.error()));
    if (!method_->is_stream) turn_ = {};
    const grpc::Slice bytes(*response);
    const grpc::ByteBuffer outgoing(&bytes, 1);
    void* written = EventLoop::tag([self = shared_from_this()](bool ok) {
      if (ok && self->method_->is_stream) self->read();
    });
    method_->is_stream ? stream_.Write(outgoing, written)
                       : stream_.WriteAndFinish(outgoing, {}, grpc::Status::OK, written);
  }

  void finish(const grpc::Status& status) {
    turn_ = {};
    stream_.Finish(status, EventLoop::tag([self = shared_from_this()](bool /*ok*/) {}));
  }

  const Context context_;
  grpc::GenericServerContext grpc_;
  grpc::GenericServerAsyncReaderWriter stream_{&grpc_};
  grpc::ByteBuffer incoming_;
  const Method* method_ = nullptr;
  Peer peer_;
  Share turn_;
};

}  // namespace kcache::core
