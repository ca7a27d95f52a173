// This is the daemon's only source file that includes gRPC, whose headers are slow to compile and to lint.

#include "daemon/service/server.hpp"

#include <absl/synchronization/mutex.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/version_info.h>
#include <malloc.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <unordered_set>

#include "common/os/unix_socket.hpp"
#include "daemon/admin/administration.hpp"
#include "daemon/admin/reports.hpp"
#include "daemon/service/health_watchers.hpp"
#include "daemon/service/method_call.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/session_call.hpp"
#include "daemon/service/standard_calls.hpp"
#include "kcache/v1/admin.grpc.pb.h"

namespace kcache::core {
namespace {

// The loop ticks this often while there are requests, and while the server drains.
constexpr std::chrono::milliseconds busy_tick(100);
constexpr std::chrono::milliseconds draining_tick(10);
// The loop counts as stuck if it has not ticked for this long.
constexpr std::chrono::seconds stuck_after(5);
constexpr std::chrono::seconds readings_timeout(2);
constexpr std::chrono::seconds trial_call_timeout(20);
// gRPC cancels the calls that are still open this long after its shutdown begins.
constexpr std::chrono::milliseconds shutdown_grace(100);
// Freed memory is returned to the system once requests have paused for `trim_delay`. Other calls free memory
// too, so an idle daemon repeats that every `trim_period`.
constexpr std::chrono::seconds trim_delay(1);
constexpr std::chrono::seconds trim_period(30);
// gRPC may use this much memory beyond one user's quota.
constexpr uint64_t grpc_spare_bytes = 64 * mebibyte;
constexpr int max_streams_per_connection = 128;
constexpr size_t admin_thread_count = 4;
constexpr size_t item_threads_per_user = 2;

// This runs before main(), because setenv() is not safe beside other threads.
[[gnu::constructor]] void set_variables_of_grpc() {
  if (GRPC_CPP_VERSION_MINOR < 56) return;
  // Newer releases would read the sockets on threads of their own, and each hit would have to change threads.
  setenv("GRPC_EXPERIMENTS", "-event_engine_listener", 1);
  // They would also let any client write lines into the log.
  setenv("GRPC_VERBOSITY", "ERROR", 0);
}

std::unique_ptr<grpc::ServerCompletionQueue> configure(grpc::ServerBuilder& builder,
                                                       const Settings& settings) {
  // Debian's Abseil would keep a graph of all locks, which slows every call.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // A message cannot be charged to a user until all of it has arrived, whatever its size. This bounds the
  // memory for such messages: beyond it, gRPC ends calls.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(settings.max_user_memory + grpc_spare_bytes));
  // Probing for bandwidth makes no sense on a local socket, and a window this large never stalls a chunk.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, static_cast<int>(2 * max_chunk_bytes));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, static_cast<int>(max_chunk_bytes));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, max_streams_per_connection);
  return builder.AddCompletionQueue();
}

template <typename Object, typename Response, typename Request>
Method blocking(const Object& object, Response (Object::*handle)(const Peer&, const Request&) const) {
  return method<Request>(true, std::bind_front(handle, &object));
}

// Implements Server with gRPC. It owns the event loop and its thread, the Cache and the administration
// threads. Any thread may call its public methods, and its private methods run on the event loop once that
// has started.
class GrpcServer final : public Server {
 public:
  GrpcServer(const Settings& settings, Store& store, const ServedBundles& bundles, Toolkits& toolkits,
             SealedStore* shared, std::string admin_address)
      : settings_(settings),
        admin_address_(std::move(admin_address)),
        toolkits_(toolkits),
        bundles_(bundles),
        acceptor_(builder_.experimental().AddExternalConnectionAcceptor(
            grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
            grpc::InsecureServerCredentials())),
        loop_(configure(builder_, settings_)),
        quotas_(settings_),
        cache_(settings_, store, toolkits, shared, loop_, &bundles),
        administration_(store, bundles, toolkits,
                        shared != nullptr ? &cache_.cluster()->families() : nullptr),
        purger_(settings_, store, bundles, toolkits, shared),
        transfers_(settings_, store, bundles, toolkits),
        server_(builder_.RegisterService(&cache_service_)
                    .RegisterService(&watchers_.service())
                    .RegisterAsyncGenericService(&other_services_)
                    .BuildAndStart()) {
    await_session();
    watchers_.await();
    add_methods(shared);
    MethodCall::await({loop_, other_services_, methods_, admin_threads_, quotas_, admin_address_});
    thread_ = std::thread([this] { loop_.run([this](TimePoint now) { tick(now); }); });
  }

  ~GrpcServer() override {
    loop_.post([this] {
      stopping_ = true;
      watchers_.stop_serving();
      for (const auto& call : Sessions(sessions_)) call->close(stopping_status());
    });
    server_->Shutdown(std::chrono::system_clock::now() + shutdown_grace);
    admin_threads_.stop();
    item_threads_.stop();
    cache_.stop();
    loop_.stop();
    thread_.join();
  }

  Result<> check_callers_are_known() override {
    auto ends = socket_pair(SOCK_STREAM | SOCK_NONBLOCK);
    if (!ends) return ends.error();
    serve(std::move(ends->first));
    // A session that the client closes at once ends well, unless its caller cannot be identified.
    v1::Cache::Stub stub(grpc::CreateInsecureChannelFromFd("kcached", ends->second.release()));
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + trial_call_timeout);
    const auto session = stub.Session(&context);
    session->WritesDone();
    const grpc::Status status = session->Finish();
    if (status.ok()) return {};
    return Error::unsupported("cannot tell who is calling, so no client is served. With gRPC " +
                              grpc::Version() + ", a trial call has failed: " + status.error_message());
  }

  void serve(Descriptor connection) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters accepted;
    // Some releases ask for a listener too. The connection has the same address.
    accepted.listener_fd = accepted.fd = connection.release();
    acceptor_->HandleNewConnection(&accepted);
  }

  void reload(const Settings& settings) override {
    loop_.post([this, settings] {
      apply_reloaded(settings, settings_);
      cache_.settings_changed();
      transfers_.set_settings(settings_);
    });
  }

  void drain() override {
    loop_.post([this] {
      stopping_ = true;
      quotas_.close();
      watchers_.stop_serving();
      loop_.tick_within({});
    });
  }

  bool is_drained() const override { return is_drained_; }
  bool is_alive() const override {
    return std::chrono::steady_clock::now() - last_tick_.load() < stuck_after;
  }

  std::optional<Readings> readings() override {
    const auto read = std::make_shared<std::promise<Readings>>();
    auto result = read->get_future();
    loop_.post([this, read] {
      const Cache::Load load = cache_.load();
      std::optional<bool> is_up;
      if (!settings_.cluster.empty()) is_up = cache_.cluster_trouble().empty();
      read->set_value({cache_.counters(Since::start), cache_.counters_by_user(Since::start),
                       load.workers.running, load.workers.queued, load.waiting, settings_.max_size, is_up,
                       settings_.workers, cache_.store_trouble().empty(), cache_.timings()});
    });
    if (result.wait_for(readings_timeout) != std::future_status::ready) return std::nullopt;
    return result.get();
  }

 private:
  using Sessions = std::unordered_set<std::shared_ptr<SessionCall>>;

  void await_session() {
    std::make_shared<SessionCall>(loop_)->await(
        cache_service_, [this](const std::shared_ptr<SessionCall>& call) {
          await_session();
          if (stopping_) return call->close(stopping_status());
          const auto peer = identify_peer(call->peer(), admin_address_);
          if (!peer) return call->close(status_of(peer.error()));
          auto connection = quotas_.take(peer->uid, Resource::connections);
          if (!connection) {
            log_.note_closed(*peer, connection.error());
            return call->close(status_of(connection.error()));
          }
          sessions_.insert(call);
          const auto on_message = [this] {
            last_active_ = std::chrono::steady_clock::now();
            loop_.tick_within(busy_tick);
          };
          const auto on_closed =
              if_alive(call, [this, &closed = *call] { sessions_.erase(closed.shared_from_this()); });
          call->serve({settings_, cache_, quotas_, log_, activity_, loop_, item_threads_}, *peer,
                      std::move(*connection), on_message, on_closed);
        });
  }

  void add_methods(SealedStore* shared) {
    const std::string admin = "/kcache.v1.Admin/";
    methods_[admin + "List"] = blocking(administration_, &Administration::list);
    methods_[admin + "Show"] = blocking(administration_, &Administration::show);
    methods_[admin + "Explain"] = blocking(administration_, &Administration::explain);
    methods_[admin + "ExplainMisses"] = blocking(administration_, &Administration::explain_misses);
    methods_[admin + "Verify"] = blocking(administration_, &Administration::verify);
    methods_[admin + "Purge"] = blocking(purger_, &Purger::purge);
    methods_[admin + "RemoveToolkit"] = blocking(administration_, &Administration::remove_toolkit);
    methods_[admin + "Export"] =
        method<v1::ExportRequest>(true, std::bind_front(&Transfers::export_more, &transfers_));
    methods_[admin + "Import"] =
        method<v1::ImportRequest>(true, std::bind_front(&Transfers::import_more, &transfers_));
    methods_[admin + "Ping"] = {.answer = [](auto&, auto&) { return std::string(); }};
    methods_[admin + "Status"] = method<v1::StatusRequest>(false, [this](const Peer& peer, auto& request) {
      return report_status(
          settings_, cache_, toolkits_, bundles_, with_secret(peer, request.secret()),
          std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now() - started_));
    });
    methods_[admin + "Stats"] =
        method<v1::StatsRequest>(false, [this](const Peer& peer, auto& request) -> Result<v1::StatsResponse> {
          if (request.zero()) {
            if (const auto allowed = need_administrator(peer, "set the counters to zero"); !allowed)
              return allowed.error();
            cache_.zero_counters();
          }
          return report_stats(cache_, with_secret(peer, request.secret()));
        });
    methods_[admin + "Activity"] =
        method<v1::ActivityRequest>(false, [this](const Peer& peer, auto& request) {
          std::vector<ActiveRequest> open;
          for (const auto& call : sessions_) call->list_requests(open);
          return activity_.report(std::move(open), with_secret(peer, request.secret()),
                                  std::chrono::steady_clock::now());
        });
    methods_[admin + "Stop"] =
        method<v1::StopRequest>(false, [this](const Peer& peer, auto& request) -> Result<v1::StopResponse> {
          if (const auto allowed = need_administrator(peer, "stop the daemon"); !allowed)
            return allowed.error();
          v1::StopResponse response;
          response.set_goes_on(request.only_if_unused() && !is_unused());
          if (!response.goes_on()) kill(getpid(), SIGTERM);
          return response;
        });
    methods_[admin + "Uploads"] = method<v1::UploadsRequest>(false, [this](const Peer& peer, auto& request) {
      return report_uploads(cache_.cluster(), peer, request);
    });
    methods_[admin + "CheckCluster"] = method<v1::CheckClusterRequest>(
        true, [shared, is_read_only = settings_.cluster_read_only](const Peer& peer, auto&) {
          return report_cluster_check(shared, is_read_only, peer);
        });
    methods_["/grpc.health.v1.Health/Check"] = {
        .answer = [this](auto&, auto& request) { return check_health(request, !stopping_); }};
    for (const std::string version : {"v1", "v1alpha"}) {
      methods_["/grpc.reflection." + version + ".ServerReflection/ServerReflectionInfo"] = {
          .answer = [](auto&, auto& request) { return reflect(request); }, .is_stream = true};
    }
  }

  bool is_unused() const {
    Cluster* cluster = cache_.cluster();
    const bool is_sending =
        cluster != nullptr && cluster->is_up() && cluster->pending(UINT64_MAX).entries > 0;
    return settings_.idle_exit.count() > 0 && sessions_.empty() && !is_sending;
  }

  void tick(TimePoint now) {
    last_tick_ = now;
    cache_.tick();
    transfers_.maintain();
    log_.tick(now);
    bool busy = false;
    for (const auto& call : sessions_) {
      const bool has_requests = call->tick(now);
      busy = busy || has_requests;
    }
    if (stopping_) {
      is_drained_ =
          std::none_of(sessions_.begin(), sessions_.end(), [](const auto& call) { return call->has_work(); });
      return loop_.tick_within(draining_tick);
    }
    if (busy) {
      last_active_ = now;
      return loop_.tick_within(busy_tick);
    }
    const bool is_trim_due = last_active_ > trimmed_ || now - trimmed_ > trim_period;
    if (now - last_active_ > trim_delay && is_trim_due) {
      trimmed_ = now;
      admin_threads_.post([] { malloc_trim(0); });
    }
    if (settings_.idle_exit.count() > 0 && now - last_active_ > settings_.idle_exit) kill(getpid(), SIGTERM);
  }

  // This copy of the settings changes on the loop only.
  Settings settings_;
  const std::string admin_address_;
  const Toolkits& toolkits_;
  const ServedBundles& bundles_;
  v1::Cache::AsyncService cache_service_;
  grpc::AsyncGenericService other_services_;
  grpc::ServerBuilder builder_;
  const std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  EventLoop loop_;
  Quotas quotas_;
  Cache cache_;
  Administration administration_;
  Purger purger_;
  Transfers transfers_;
  Methods methods_;
  RequestLog log_{settings_};
  Activity activity_;
  HealthWatchers watchers_{loop_, quotas_};
  FairThreads item_threads_{item_threads_per_user};
  TaskThreads admin_threads_{admin_thread_count};
  const std::unique_ptr<grpc::Server> server_;
  Sessions sessions_;
  bool stopping_ = false;
  std::atomic<bool> is_drained_ = false;
  const TimePoint started_ = std::chrono::steady_clock::now();
  std::atomic<TimePoint> last_tick_ = started_;
  TimePoint last_active_ = std::chrono::steady_clock::now();
  // This is when freed memory was last returned to the system.
  TimePoint trimmed_;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Server> Server::start(const Settings& settings, Store& store, const ServedBundles& bundles,
                                      Toolkits& toolkits, SealedStore* shared, std::string admin_address) {
  return std::make_unique<GrpcServer>(settings, store, bundles, toolkits, shared, std::move(admin_address));
}

}  // namespace kcache::core
