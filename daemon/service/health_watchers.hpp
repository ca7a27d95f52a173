#pragma once

#include <grpc/health/v1/health.grpc.pb.h>

#include <unordered_set>

#include "daemon/service/event_loop.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/standard_calls.hpp"
#include "daemon/sessions/quotas.hpp"

namespace kcache::core {

// Serves the call Watch of gRPC's health service. A watcher is told the status at once, and NOT_SERVING when
// the daemon begins to stop, which ends its call.
class HealthWatchers {
 public:
  using Health = grpc::health::v1::Health;
  // The call Check is a Method like any other.
  using Service = Health::WithGenericMethod_Check<Health::WithAsyncMethod_Watch<Health::Service>>;

  HealthWatchers(EventLoop& loop, Quotas& quotas) : loop_(loop), quotas_(quotas) {}

  Service& service() { return service_; }

  // Waits for the next call. Each call that arrives starts the wait for another.
  void await() {
    const auto watcher = std::make_shared<Watcher>();
    // A watcher has no operation pending while it waits, so only this tells that its client has gone.
    void* on_done = loop_.tag([this, watcher](bool /*ok*/) {
      watcher->is_done = true;
      watcher->share = {};
      waiting_.erase(watcher);
    });
    watcher->context.AsyncNotifyWhenDone(on_done);
    service_.RequestWatch(&watcher->context, &watcher->request, &watcher->stream, loop_.queue(),
                          loop_.queue(), loop_.tag([this, watcher, on_done](bool ok) {
                            // gRPC does not return that tag for a call that never began.
                            if (!ok) return loop_.discard(on_done);
                            await();
                            begin(watcher);
                          }));
  }

  void stop_serving() {
    is_serving_ = false;
    for (const auto& watcher : std::exchange(waiting_, {})) end(watcher);
  }

 private:
  using Response = grpc::health::v1::HealthCheckResponse;

  struct Watcher {
    grpc::ServerContext context;
    grpc::health::v1::HealthCheckRequest request;
    grpc::ServerAsyncWriter<Response> stream{&context};
    Share share;
    bool is_done = false;
  };

  Response response_for(const Watcher& watcher) const {
    Response response;
    response.set_status(is_serving_ ? Response::SERVING : Response::NOT_SERVING);
    if (!is_known_service(watcher.request.service())) response.set_status(Response::SERVICE_UNKNOWN);
    return response;
  }

  void begin(const std::shared_ptr<Watcher>& watcher) {
    if (watcher->is_done) return;
    const auto peer = identify_peer(watcher->context.peer(), "");
    auto share = peer ? quotas_.take(peer->uid, Resource::quick_calls) : peer.error();
    if (!share) return watcher->stream.Finish(status_of(share.error()), loop_.tag([watcher](bool /*ok*/) {}));
    watcher->share = std::move(*share);
    if (!is_serving_) return end(watcher);
    watcher->stream.Write(response_for(*watcher), loop_.tag([this, watcher](bool ok) {
      if (!ok || watcher->is_done) return;
      if (!is_serving_) return end(watcher);
      waiting_.insert(watcher);
    }));
  }

  void end(const std::shared_ptr<Watcher>& watcher) {
    watcher->stream.WriteAndFinish(response_for(*watcher), {}, stopping_status(),
                                   loop_.tag([watcher](bool /*ok*/) {}));
  }

  EventLoop& loop_;
  Quotas& quotas_;
  Service service_;
  bool is_serving_ = true;
  std::unordered_set<std::shared_ptr<Watcher>> waiting_;
};

}  // namespace kcache::core
