#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <functional>
#include <map>
#include <string>

#include "daemon/admin/purger.hpp"
#include "daemon/admin/transfers.hpp"
#include "daemon/service/event_loop.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/sessions/quotas.hpp"

namespace kcache::core {

// A call that answers each request with one response. A MethodCall runs it.
struct Method {
  // This takes an encoded request and returns an encoded response.
  std::function<Result<std::string>(const Peer& peer, const std::string& request)> answer;
  // A method that may wait runs on the administration threads. The others run on the event loop.
  bool blocks = false;
  bool is_stream = false;
};

// The key is the method's path, as in "/kcache.v1.Admin/Ping".
using Methods = std::map<std::string, Method, std::less<>>;

// Makes a Method that decodes and encodes messages for `handle`, which takes a Peer and a Request, and
// returns a message or a Result of one.
template <typename Request, typename Handler>
Method method(bool blocks, Handler handle) {
  const auto answer = [handle](const Peer& peer, const std::string& bytes) -> Result<std::string> {
    Request request;
    if (!request.ParseFromString(bytes)) return Error::invalid("the request is malformed");
    const auto response = handle(peer, request);
    if constexpr (requires { response.error(); }) {
      if (!response) return response.error();
      return response->SerializeAsString();
    } else {
      return response.SerializeAsString();
    }
  };
  return {answer, blocks};
}

// One call of a Method over gRPC. Its pending operations own it, so it lives as long as there is one. It runs
// on the event loop, except that answer() runs on `Context::threads` if the method blocks.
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

  // Waits for the next call. Each call that arrives starts the wait for another.
  static void await(const Context& context) {
    const auto call = std::make_shared<MethodCall>(context);
    context.service.RequestCall(&call->grpc_, &call->stream_, context.loop.queue(), context.loop.queue(),
                                context.loop.tag([call](bool ok) {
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
    const auto peer = identify_peer(grpc_.peer(), context_.admin_address);
    if (!peer) return finish(status_of(peer.error()));
    const Resource resource = method_->blocks ? Resource::slow_calls : Resource::quick_calls;
    auto share = context_.quotas.take(peer->uid, resource);
    if (!share) return finish(status_of(share.error()));
    peer_ = *peer;
    call_share_ = std::move(*share);
    read();
  }

  void read() {
    stream_.Read(&incoming_, context_.loop.tag([self = shared_from_this()](bool ok) {
      if (!ok) {
        if (self->method_->is_stream) return self->finish(grpc::Status::OK);
        return self->finish({grpc::StatusCode::INVALID_ARGUMENT, "no request"});
      }
      if (!self->method_->blocks) return self->respond(self->answer());
      run_off_loop(self->context_.threads, self->context_.loop,
                   std::bind_front(&MethodCall::answer, self.get()),
                   std::bind_front(&MethodCall::respond, self));
    }));
  }

  Result<std::string> answer() {
    grpc::Slice bytes;
    if (!incoming_.DumpToSingleSlice(&bytes).ok()) return Error::invalid("the request is malformed");
    return method_->answer(peer_, std::string(reinterpret_cast<const char*>(bytes.begin()), bytes.size()));
  }

  void respond(const Result<std::string>& response) {
    if (!response) return finish(status_of(response.error()));
    if (!method_->is_stream) call_share_ = {};
    const grpc::Slice bytes(*response);
    const grpc::ByteBuffer outgoing(&bytes, 1);
    void* written = context_.loop.tag([self = shared_from_this()](bool ok) {
      if (ok && self->method_->is_stream) self->read();
    });
    if (method_->is_stream) {
      stream_.Write(outgoing, written);
    } else {
      stream_.WriteAndFinish(outgoing, {}, grpc::Status::OK, written);
    }
  }

  void finish(const grpc::Status& status) {
    call_share_ = {};
    stream_.Finish(status, context_.loop.tag([self = shared_from_this()](bool /*ok*/) {}));
  }

  const Context context_;
  grpc::GenericServerContext grpc_;
  grpc::GenericServerAsyncReaderWriter stream_{&grpc_};
  grpc::ByteBuffer incoming_;
  const Method* method_ = nullptr;
  Peer peer_;
  Share call_share_;
};

}  // namespace kcache::core
