
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "common/base/text.hpp"
#include "common/files/file_observer.hpp"
#include "common/os/install_layout.hpp"
#include "common/tools/list/tool_list.hpp"
#include "daemon/base/resource_limits.hpp"
#include "daemon/base/task_threads.hpp"
#include "daemon/cluster/back_ends/back_ends.hpp"
#include "daemon/command_line.hpp"
#include "daemon/service/listener.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/server.hpp"
#include "daemon/store/store_directory.hpp"
#include "daemon/systemd.hpp"

namespace kcache::core {
namespace {

using namespace std::chrono_literals;

// The main thread checks the store, notifies the watchdog and starts the toolkits' upkeep this often.
constexpr auto upkeep_period = 500ms;
constexpr auto toolkit_check_period = 2s;
constexpr auto toolkit_retry_period = 10s;
constexpr auto drain_poll_period = 5ms;

// Blocks the signals that the daemon handles, and returns a descriptor from which they can be read.
Descriptor take_over_signals() {
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&handled, number);
  pthread_sigmask(SIG_BLOCK, &handled, nullptr);
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  // Whoever started the daemon may have left this ignored, and then no child could be waited for.
  std::signal(SIGCHLD, SIG_DFL);
  return Descriptor(signalfd(-1, &handled, SFD_CLOEXEC | SFD_NONBLOCK));
}

Result<> check_toolkits(const Settings& settings) {
  for (const std::string& folder : settings.toolkits) {
    if (const auto found = find_toolkits(folder, all_tools()); !found)
      return Error{found.error().code, "toolkits: " + found.error().message};
  }
  return {};
}

// The daemon's main thread. It opens the sockets and the store, starts the Server, and then accepts
// connections and handles signals. It must be made before any other thread is started. Only follow_toolkits()
// runs on another thread, the upkeep thread.
class Daemon {
 public:
  Daemon(const CommandLine& command_line, Settings settings)
      : command_line_(command_line), settings_(std::move(settings)) {}

  Result<> run() {
    if (auto adapted = adapt_to_resource_limits(); !adapted) return adapted;
    if (chdir("/") != 0) return system_failure("cannot change to /", errno);
    if (auto claimed = claim_sockets(); !claimed) return claimed;
    auto shared = open_cluster_store(settings_);
    if (!shared) return shared.error();
    shared_ = std::move(*shared);
    const ServedBundles bundles(settings_.bundles, max_bundle_entry_bytes(settings_));
    // A store that is damaged or removed under the daemon is started anew, on the same sockets.
    while (!is_stopping_) {
      const auto directory = StoreDirectory::open(settings_.store);
      if (!directory) return directory.error();
      const auto is_lost = serve_store(**directory, bundles);
      if (!is_lost) return is_lost.error();
      if (*is_lost) {
        auto moved = (*directory)->set_database_aside("its files are damaged or gone");
        if (!moved) return moved;
      }
    }
    return {};
  }

 private:
  Result<> claim_sockets() {
    auto inherited = take_inherited_sockets();
    if (!inherited) return inherited.error();
    if (auto added = add_listener(std::move(inherited->socket), settings_.socket, 0666); !added) return added;
    const bool has_admin_socket = inherited->admin || !settings_.admin_socket.empty();
    if (auto added = add_listener(std::move(inherited->admin), settings_.admin_socket, 0660); !added)
      return added;
    if (has_admin_socket) admin_address_ = listeners_.back()->path();
    return add_listener(Descriptor(), settings_.extra_socket, 0600);
  }

  // Uses the socket from systemd if there is one, and otherwise claims `path`. With neither, it does nothing.
  Result<> add_listener(Descriptor inherited, const std::string& path, mode_t mode) {
    if (inherited) {
      listeners_.push_back(std::make_unique<Listener>(std::move(inherited)));
      return {};
    }
    if (path.empty()) return {};
    auto listener = Listener::claim(path, mode);
    if (!listener) return listener.error();
    listeners_.push_back(std::move(*listener));
    return {};
  }

  // Serves until the daemon is told to stop or the store is lost. Returns whether the store was lost.
  Result<bool> serve_store(const StoreDirectory& directory, const ServedBundles& bundles) {
    const auto worker = installed_file(Folder::libexec, "kcache-worker");
    if (!worker) return worker.error();
    const FileSignature worker_at_start = signature_of(*worker);
    auto database = directory.open_database();
    if (!database) return database.error();
    Store store(std::move(*database), settings_.max_size, settings_.memory_cache);
    // A start that fails must leave a store that the earlier release can still open.
    store.set_migration_paused(true);
    if (const std::string kind = network_file_system(settings_.store); !kind.empty()) {
      spdlog::warn(
          "the store is on a network file system ({}), where it is slow and its lock may not hold. Put it on "
          "a local disk",
          kind);
    }
    Toolkits toolkits(all_tools(), directory.toolkits(), *worker, bundles.toolkits());
    if (const auto configured = toolkits.configure(settings_); !configured) return configured.error();
    if (toolkits.list()->empty() && !toolkits.has_waiting())
      spdlog::warn("no CUDA toolkit was found. Only those that are added or adopted will be served");

    const auto server = Server::start(settings_, store, bundles, toolkits, shared_.get(), admin_address_);
    if (const auto checked = server->check_callers_are_known(); !checked) return checked.error();
    Result<std::shared_ptr<void>> metrics;
    if (!settings_.metrics.empty())
      metrics = serve_metrics(settings_.metrics, [&] { return server->readings(); });
    if (!metrics) return metrics.error();
    for (const auto& listener : listeners_) {
      if (const auto listening = listener->listen(); !listening) return listening.error();
    }
    // No connection has been accepted yet, so nothing has been stored in the new format.
    directory.raise_format();
    store.set_migration_paused(false);
    spdlog::info("serving {} entries from {} on {}", store.figures().totals.entries,
                 printable(settings_.store), printable(listeners_[0]->path()));
    for (const auto& bundle : bundles.reports()) {
      if (bundle.trouble.empty())
        spdlog::info("serving {} entries from the bundle {}", bundle.entries, printable(bundle.path));
    }
    notify_systemd("READY=1");

    TaskThreads upkeep(1);
    auto next_upkeep = std::chrono::steady_clock::now() + upkeep_period;
    while (!is_stopping_) {
      const int signal = accept_or_signal(*server, upkeep_period);
      if (signal == SIGHUP) reload(*server, toolkits, upkeep);
      if (std::chrono::steady_clock::now() < next_upkeep) continue;
      next_upkeep = std::chrono::steady_clock::now() + upkeep_period;
      if (store.is_lost() || !directory.is_present()) return true;
      if (must_make_way(*worker, worker_at_start)) is_stopping_ = true;
      if (server->is_alive()) notify_systemd("WATCHDOG=1");
      const bool was_in_upkeep = in_upkeep_.exchange(true);
      if (!was_in_upkeep)
        upkeep.post([this, &toolkits, settings = settings_] { follow_toolkits(toolkits, settings); });
    }
    drain(*server);
    return false;
  }

  // A daemon cannot start workers once pip has removed or replaced its installation. A daemon with an idle
  // exit is one that clients start on demand, so it stops then, and the next client starts that of its own
  // release.
  bool must_make_way(const std::string& worker, const FileSignature& at_start) const {
    if (settings_.idle_exit.count() == 0) return false;
    const FileSignature now = signature_of(worker);
    if (now.mtime_ns == at_start.mtime_ns && now.inode == at_start.inode) return false;
    spdlog::info("{} has been removed or replaced", printable(worker));
    return true;
  }

  // Waits for connections and signals, and hands the connections to the server. Returns the number of the
  // signal that came, or zero.
  int accept_or_signal(Server& server, std::chrono::milliseconds timeout) {
    std::vector<pollfd> watched{{signals_.get(), POLLIN, 0}};
    for (const auto& listener : listeners_) watched.push_back({listener->descriptor(), POLLIN, 0});
    poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
    for (size_t index = 1; index < watched.size(); ++index) {
      if (watched[index].revents == 0) continue;
      Descriptor connection = listeners_[index - 1]->accept(settings_.max_user_connections);
      if (connection) server.serve(std::move(connection));
    }
    signalfd_siginfo signal{};
    if (watched[0].revents == 0) return 0;
    const ssize_t size = read(signals_.get(), &signal, sizeof signal);
    if (size != sizeof signal) return 0;
    if (signal.ssi_signo != SIGHUP) is_stopping_ = true;
    return static_cast<int>(signal.ssi_signo);
  }

  // Loads toolkits that were upgraded in place. One that is halfway through an upgrade may fail to load, so a
  // failure keeps the old toolkits and is tried again later.
  void follow_toolkits(Toolkits& toolkits, const Settings& settings) {
    if (std::chrono::steady_clock::now() >= next_toolkit_check_) {
      const Result<> configured = toolkits.configure(settings);
      const std::string trouble = configured ? "" : configured.error().message;
      if (!configured && trouble != toolkit_trouble_)
        spdlog::warn("keeping the toolkits as they were: {}", printable(trouble));
      toolkit_trouble_ = trouble;
      const auto delay = configured ? toolkit_check_period : toolkit_retry_period;
      next_toolkit_check_ = std::chrono::steady_clock::now() + delay;
      toolkits.maintain();
    }
    in_upkeep_ = false;
  }

  // Toolkits take a while to load, so the upkeep thread loads them. This only checks that they exist.
  void reload(Server& server, Toolkits& toolkits, TaskThreads& upkeep) {
    auto reloaded = command_line_.settings();
    if (reloaded) {
      if (const auto found = check_toolkits(*reloaded); !found) reloaded = found.error();
    }
    if (!reloaded) return spdlog::error("keeping the old settings: {}", printable(reloaded.error().message));
    for (const std::string& name : apply_reloaded(*reloaded, settings_))
      spdlog::warn("{} changes only with a restart", name);
    server.reload(settings_);
    upkeep.post([this, &toolkits, settings = settings_] {
      next_toolkit_check_ = {};
      follow_toolkits(toolkits, settings);
      spdlog::info("reloaded the settings");
    });
  }

  // Waits for the open requests to end, for at most stop_timeout. A second signal to stop ends the wait.
  void drain(Server& server) {
    spdlog::info("stopping");
    notify_systemd("STOPPING=1");
    for (const auto& listener : listeners_) listener->close();
    server.drain();
    const auto deadline = std::chrono::steady_clock::now() + settings_.stop_timeout;
    while (!server.is_drained() && std::chrono::steady_clock::now() < deadline) {
      const int signal = accept_or_signal(server, drain_poll_period);
      if (signal != 0 && signal != SIGHUP) return;
    }
  }

  const CommandLine& command_line_;
  Settings settings_;
  const Descriptor signals_ = take_over_signals();
  // These are claimed first and released last, because "cachectl stop" waits for their claims to end.
  std::vector<std::unique_ptr<Listener>> listeners_;
  // This is empty if there is no admin socket.
  std::string admin_address_;
  std::unique_ptr<SealedStore> shared_;
  bool is_stopping_ = false;

  std::atomic<bool> in_upkeep_ = false;
  // Only the upkeep thread touches these two.
  TimePoint next_toolkit_check_;
  std::string toolkit_trouble_;
};

// Checks the toolkits, the bundles, and the cluster's key and password. It starts nothing.
Result<> check_named_files(const Settings& settings) {
  const auto shared = open_cluster_store(settings);
  if (!shared) return shared.error();
  for (const auto& bundle : ServedBundles(settings.bundles, max_bundle_entry_bytes(settings)).reports()) {
    if (!bundle.trouble.empty())
      return Error{ErrorCode::damaged, "bundles: " + bundle.path + " cannot be served"};
  }
  return check_toolkits(settings);
}

}  // namespace

}  // namespace kcache::core

int main(int argc, char** argv) {
  using namespace kcache::core;
  const auto parsed = parse_command_line(argc, argv);
  const auto* command_line = std::get_if<CommandLine>(&parsed);
  if (command_line == nullptr) return *std::get_if<int>(&parsed);
  set_up_logging();
  const auto settings = command_line->settings();
  if (!settings) {
    spdlog::error("{}", printable(settings.error().message));
    return exit_bad_usage;
  }
  const Result<> ran =
      command_line->check ? check_named_files(*settings) : Daemon(*command_line, *settings).run();
  if (!ran) {
    spdlog::error("{}", printable(ran.error().message));
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
