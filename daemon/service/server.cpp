// The daemon's only file that includes gRPC, whose headers are slow to compile and to lint.

#include "daemon/service/server.hpp"

#include <absl/synchronization/mutex.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <unordered_set>

#include "daemon/service/administration.hpp"
#include "daemon/service/method_call.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/reports.hpp"
#include "daemon/service/session_call.hpp"
#include "daemon/service/standard_calls.hpp"
#include "kcache/v1/admin.grpc.pb.h"

namespace kcache::core {
namespace {

using Clock = EventLoop::Clock;

constexpr std::chrono::milliseconds busy_tick(100);

std::unique_ptr<grpc::ServerCompletionQueue> configure(grpc::ServerBuilder& builder,
                                                       const Settings& settings) {
  // Debian's Abseil would keep a graph of all locks, which slows every call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // No user can be charged for a message before it is whole, whatever its size. Past this, gRPC ends calls.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(settings.max_user_memory + 64 * mebibyte));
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
  GrpcServer(const Settings& settings, Store& store, Toolkits& toolkits, SharedStore* shared,
             std::string admin_address)
      : settings_(settings),
        admin_address_(std::move(admin_address)),
        toolkits_(toolkits),
        loop_(configure(builder_, settings_)),
        quotas_(settings_),
        cache_(settings_, store, toolkits, shared, loop_),
        administration_(settings_, store, toolkits, shared),
        transfers_(settings_, store, toolkits),
        server_(builder_.RegisterService(&cache_service_)
                    .RegisterAsyncGenericService(&other_services_)
                    .BuildAndStart()) {
    await_session();
    add_methods();
    MethodCall::await({loop_, other_services_, methods_, admin_threads_, quotas_, admin_address_});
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

  void reload(const Settings& settings) override {
    loop_.post([this, settings] {
      apply_reloaded(settings, settings_);
      cache_.settings_changed();
    });
  }

  void drain() override {
    loop_.post([this] {
      stopping_ = true;
      quotas_.close();
      loop_.tick_within({});
    });
  }

  bool is_drained() const override { return is_drained_; }
  bool is_alive() const override { return Clock::now() - last_tick_.load() < std::chrono::seconds(5); }

  std::optional<Readings> readings() override {
    const auto read = std::make_shared<std::promise<Readings>>();
    auto result = read->get_future();
    loop_.post([this, read] {
      const Cache::Load load = cache_.load();
      const auto is_up =
          settings_.cluster.empty() ? std::nullopt : std::optional(cache_.cluster_trouble().empty());
      read->set_value({cache_.counters(), cache_.counters_by_user(), load.workers.running,
                       load.workers.queued, load.waiting, settings_.max_size, is_up});
    });
    return result.wait_for(std::chrono::seconds(2)) == std::future_status::ready ? std::optional(result.get())
                                                                                 : std::nullopt;
  }

 private:
  using Sessions = std::unordered_set<std::shared_ptr<SessionCall>>;

  static Error stopping_error() { return {ErrorCode::unreachable, "kcached is stopping"}; }

  void await_session() {
    std::make_shared<SessionCall>(loop_)->await(
        cache_service_, [this](const std::shared_ptr<SessionCall>& call) {
          await_session();
          const auto peer = stopping_ ? stopping_error() : identify_peer(call->peer(), admin_address_);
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

  void add_methods() {
    add_store_methods(methods_, administration_, transfers_);
    methods_["/kcache.v1.Admin/Ping"] = {[](auto&, auto&) { return std::string(); }, false, false, true};
    methods_["/kcache.v1.Admin/Status"] = method<v1::StatusRequest>(false, [this](const Peer& peer, auto&) {
      return report_status(settings_, cache_, toolkits_, peer,
                           std::chrono::floor<std::chrono::seconds>(Clock::now() - started_));
    });
    methods_["/kcache.v1.Admin/Stats"] = method<v1::StatsRequest>(
        false, [this](const Peer& peer, auto&) { return report_stats(cache_, peer); });
    methods_["/kcache.v1.Admin/Stop"] =
        method<v1::StopRequest>(false, [](const Peer& peer, auto&) -> Result<v1::StopResponse> {
          if (const auto allowed = need_administrator(peer, "stop the daemon"); !allowed)
            return allowed.error();
          kill(getpid(), SIGTERM);
          return v1::StopResponse();
        });
    methods_["/grpc.health.v1.Health/Check"] = {
        [this](auto&, auto& request) { return check_health(request, !stopping_); }, false, false, true};
    for (const std::string version : {"v1", "v1alpha"}) {
      methods_["/grpc.reflection." + version + ".ServerReflection/ServerReflectionInfo"] = {
          [](auto&, auto& request) { return reflect(request); }, false, true, true};
    }
  }

  void tick(Clock::time_point now) {
    last_tick_ = now;
    cache_.tick(now);
    transfers_.maintain();
    bool busy = false;
    for (const auto& call : sessions_) busy = call->tick(now) || busy;
    if (stopping_) {
      is_drained_ =
          std::none_of(sessions_.begin(), sessions_.end(), [](const auto& call) { return call->has_work(); });
      return loop_.tick_within(std::chrono::milliseconds(10));
    }
    if (busy) {
      last_active_ = now;
      return loop_.tick_within(busy_tick);
    }
    if (now - last_active_ > std::chrono::seconds(1) &&
        (last_active_ > trimmed_ || now - trimmed_ > std::chrono::seconds(30))) {
      trimmed_ = now;
      admin_threads_.post([] { malloc_trim(0); });
    }
    if (settings_.idle_exit.count() > 0 && now - last_active_ > settings_.idle_exit) kill(getpid(), SIGTERM);
  }

  // It changes on the loop only.
  Settings settings_;
  const std::string admin_address_;
  const Toolkits& toolkits_;
  v1::Cache::AsyncService cache_service_;
  grpc::AsyncGenericService other_services_;
  grpc::ServerBuilder builder_;
  EventLoop loop_;
  Quotas quotas_;
  Cache cache_;
  Administration administration_;
  Transfers transfers_;
  Methods methods_;
  TaskThreads admin_threads_{4};
  const std::unique_ptr<grpc::Server> server_;
  Sessions sessions_;
  bool stopping_ = false;
  std::atomic<bool> is_drained_ = false;
  const Clock::time_point started_ = Clock::now();
  std::atomic<Clock::time_point> last_tick_ = started_;
  Clock::time_point last_active_ = Clock::now();
  // Freed memory goes back to the system after each spell of work, and now and then for other calls.
  Clock::time_point trimmed_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Server> Server::start(const Settings& settings, Store& store, Toolkits& toolkits,
                                      SharedStore* shared, std::string admin_address) {
  return std::make_unique<GrpcServer>(settings, store, toolkits, shared, std::move(admin_address));
}

}  // namespace kcache::core
