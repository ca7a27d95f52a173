// The daemon's only file that includes gRPC, whose headers are slow to compile and to lint.

#include "daemon/service/server.hpp"

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <unordered_set>

#include "daemon/service/administration.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/session_call.hpp"
#include "kcache/v1/admin.grpc.pb.h"

namespace kcache::core {
namespace {

using Clock = EventLoop::Clock;
using Admin = v1::Admin::AsyncService;

constexpr std::chrono::milliseconds busy_tick(100);

std::unique_ptr<grpc::ServerCompletionQueue> configure(grpc::ServerBuilder& builder) {
  // Probing for bandwidth makes no sense on a local socket, and a window this large never stalls a chunk.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, static_cast<int>(2 * max_chunk_bytes));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(max_chunk_bytes));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 128);
  return builder.AddCompletionQueue();
}

class GrpcServer final : public Server {
 public:
  GrpcServer(const Settings& settings, Store& store, Toolkits toolkits)
      : settings_(settings),
        loop_(configure(builder_)),
        quotas_(settings),
        cache_(settings, store, std::move(toolkits), loop_),
        administration_(settings, cache_, store),
        server_(builder_.RegisterService(&cache_service_).RegisterService(&admin_service_).BuildAndStart()) {
    await_session();
    await_admin_calls();
    thread_ = std::thread([this] { loop_.run([this](Clock::time_point now) { tick(now); }); });
  }

  ~GrpcServer() override {
    loop_.post([this] {
      stopping_ = true;
      for (const auto& call : Sessions(sessions_)) call->close(status_of(stopping_error()));
    });
    server_->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
    admin_threads_.stop();
    cache_.stop();
    loop_.stop();
    thread_.join();
  }

  void serve(Descriptor connection) override {
    grpc::AddInsecureChannelFromFd(server_.get(), connection.release());
  }

 private:
  using Sessions = std::unordered_set<std::shared_ptr<SessionCall>>;

  static Error stopping_error() { return {ErrorCode::unreachable, "kcached is stopping"}; }

  void await_session() {
    std::make_shared<SessionCall>(loop_)->await(
        cache_service_, [this](const std::shared_ptr<SessionCall>& call) {
          await_session();
          const auto peer = stopping_ ? stopping_error() : identify_peer(call->peer());
          auto connection = peer ? quotas_.take(peer->uid, Resource::connections) : peer.error();
          if (!connection) return call->close(status_of(connection.error()));
          sessions_.insert(call);
          const auto heard = [this] {
            last_active_ = Clock::now();
            loop_.tick_within(busy_tick);
          };
          const auto closed = [this, weak = std::weak_ptr(call)] { sessions_.erase(weak.lock()); };
          call->serve(settings_, cache_, quotas_, *peer, std::move(*connection), heard, closed);
        });
  }

  // `handle` runs on `threads`, or on the loop if that is null.
  template <typename Service, typename In, typename Out, typename Handler>
  void await_unary(void (Service::*request)(grpc::ServerContext*, In*, grpc::ServerAsyncResponseWriter<Out>*,
                                            grpc::CompletionQueue*, grpc::ServerCompletionQueue*, void*),
                   Executor* threads, Handler handle) {
    struct Call {
      grpc::ServerContext context;
      In in;
      grpc::ServerAsyncResponseWriter<Out> responder{&context};
    };
    const auto call = std::make_shared<Call>();
    const auto respond = [call, handle] {
      const Result<Out> out = handle(call->context, call->in);
      void* done = EventLoop::tag([call](bool /*ok*/) {});
      out ? call->responder.Finish(*out, grpc::Status::OK, done)
          : call->responder.FinishWithError(status_of(out.error()), done);
    };
    void* arrived = EventLoop::tag([=, this](bool ok) {
      if (!ok) return;
      threads != nullptr ? threads->post(respond) : respond();
      await_unary(request, threads, handle);
    });
    (admin_service_.*request)(&call->context, &call->in, &call->responder, loop_.queue(), loop_.queue(),
                              arrived);
  }

  void await_admin_calls() {
    await_unary(&Admin::RequestPing, nullptr, [](auto&, auto&) { return v1::PingResponse(); });
    await_unary(&Admin::RequestStatus, nullptr, [this](auto&, auto&) { return administration_.status(); });
    await_unary(&Admin::RequestStats, nullptr, [this](auto&, auto&) { return administration_.stats(); });
    await_unary(&Admin::RequestList, &admin_threads_, [this](auto& context, auto& request) {
      const auto peer = identify_peer(context.peer());
      return peer ? administration_.list(*peer, request) : peer.error();
    });
    await_unary(&Admin::RequestPurge, &admin_threads_, [this](auto& context, auto& request) {
      const auto peer = identify_peer(context.peer());
      return peer ? administration_.purge(*peer, request) : peer.error();
    });
    await_unary(&Admin::RequestStop, nullptr, [](auto& context, auto&) -> Result<v1::StopResponse> {
      const auto peer = identify_peer(context.peer());
      if (!peer || !peer->administrator) {
        return Error{ErrorCode::permission_denied, "only root and the daemon's own user may stop it"};
      }
      kill(getpid(), SIGTERM);
      return v1::StopResponse();
    });
  }

  void tick(Clock::time_point now) {
    cache_.tick(now);
    bool busy = false;
    for (const auto& call : sessions_) busy = call->tick(now) || busy;
    if (busy) {
      last_active_ = now;
      return loop_.tick_within(busy_tick);
    }
    if (now - last_active_ > std::chrono::seconds(1) &&
        std::exchange(trimmed_for_, last_active_) != last_active_) {
      admin_threads_.post([] { malloc_trim(0); });
    }
    if (settings_.idle_exit.count() > 0 && now - last_active_ > settings_.idle_exit) kill(getpid(), SIGTERM);
  }

  const Settings& settings_;
  v1::Cache::AsyncService cache_service_;
  Admin admin_service_;
  grpc::ServerBuilder builder_;
  EventLoop loop_;
  Quotas quotas_;
  Cache cache_;
  Administration administration_;
  TaskThreads admin_threads_{2};
  const std::unique_ptr<grpc::Server> server_;
  Sessions sessions_;
  bool stopping_ = false;
  Clock::time_point last_active_ = Clock::now();
  // Freed memory goes back to the system once after each spell of work.
  Clock::time_point trimmed_for_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Server> Server::start(const Settings& settings, Store& store, Toolkits toolkits) {
  return std::make_unique<GrpcServer>(settings, store, std::move(toolkits));
}

}  // namespace kcache::core
