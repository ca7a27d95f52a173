#include "daemon/daemon.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

#include "common/file_observer.hpp"
#include "common/install_layout.hpp"
#include "common/text.hpp"
#include "daemon/cluster/cluster.hpp"
#include "daemon/service/doorway.hpp"
#include "daemon/service/listener.hpp"
#include "daemon/service/peer.hpp"
#include "daemon/service/server.hpp"
#include "daemon/store/store_directory.hpp"
#include "daemon/systemd.hpp"

namespace kcache::core {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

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

void allow_many_connections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

Result<> find_toolkits(const Settings& settings) {
  for (const std::string& folder : settings.toolkits) {
    if (const auto found = find_toolkit(folder); !found && !find_toolkit(folder, Tool::nvjitlink))
      return Error{found.error().code, "toolkits: " + found.error().message};
  }
  return {};
}

class Daemon {
 public:
  Daemon(const CommandLine& command_line, Settings settings)
      : command_line_(command_line), settings_(std::move(settings)) {}

  Result<> run() {
    allow_many_connections();
    if (chdir("/") != 0) return system_failure("cannot change to /", errno);
    if (auto claimed = claim_sockets(); !claimed) return claimed;
    auto shared = Cluster::open_store(settings_);
    if (!shared) return shared.error();
    shared_ = std::move(*shared);
    // A store that is damaged or removed under the daemon is started anew, on the same sockets.
    while (!is_stopping_) {
      const auto directory = StoreDirectory::open(settings_.store);
      const auto is_lost = directory ? serve_store(**directory) : directory.error();
      if (!is_lost) return is_lost.error();
      if (auto moved =
              *is_lost ? (*directory)->set_database_aside("its files are damaged or gone") : Result<>();
          !moved)
        return moved;
    }
    return {};
  }

 private:
  Result<> claim_sockets() {
    auto inherited = take_inherited_sockets();
    if (!inherited) return inherited.error();
    Descriptor never_inherited;
    for (const auto& [socket, path, mode] : {std::tuple(&inherited->socket, settings_.socket, 0666),
                                             {&inherited->admin, settings_.admin_socket, 0660},
                                             {&never_inherited, settings_.extra_socket, 0600}}) {
      if (!*socket && path.empty()) continue;
      auto listener = *socket ? std::make_unique<Listener>(std::move(*socket)) : Listener::claim(path, mode);
      if (!listener) return listener.error();
      if (socket == &inherited->admin) admin_address_ = (*listener)->path();
      listeners_.push_back(std::move(*listener));
    }
    return {};
  }

  // Returns whether the store was lost.
  Result<bool> serve_store(const StoreDirectory& directory) {
    const auto worker = installed_file(Folder::libexec, "kcache-worker");
    auto database = worker ? directory.open_database() : worker.error();
    if (!database) return database.error();
    Store store(std::move(*database), settings_.max_size, settings_.memory_cache);
    if (const std::string kind = network_file_system(settings_.store); !kind.empty()) {
      spdlog::warn(
          "the store is on a network file system ({}), where it is slow and its lock may not hold. Put it on "
          "a local disk",
          kind);
    }
    Toolkits toolkits(directory.toolkits(), *worker);
    if (const auto configured = toolkits.configure(settings_); !configured) return configured.error();
    if (toolkits.list()->empty())
      spdlog::warn("no CUDA toolkit was found. Only those that are added or adopted will be served");

    const auto server = Server::start(settings_, store, toolkits, shared_.get(), admin_address_);
    const auto metrics = settings_.metrics.empty()
                             ? std::shared_ptr<void>()
                             : serve_metrics(settings_.metrics, [&] { return server->readings(); });
    if (!metrics) return metrics.error();
    for (const auto& listener : listeners_) {
      if (const auto listening = listener->listen(); !listening) return listening.error();
    }
    spdlog::info("serving {} entries from {} on {}", store.figures().totals.entries,
                 printable(settings_.store), printable(listeners_[0]->path()));
    notify_systemd("READY=1");

    TaskThreads upkeep(1);
    for (auto next_upkeep = Clock::now() + 500ms; !is_stopping_;) {
      if (accept_or_signal(*server, 500ms) == SIGHUP) reload(*server, toolkits, upkeep);
      if (Clock::now() < next_upkeep) continue;
      next_upkeep = Clock::now() + 500ms;
      if (store.is_lost() || !directory.is_present()) return true;
      if (server->is_alive()) notify_systemd("WATCHDOG=1");
      if (!in_upkeep_.exchange(true))
        upkeep.post([this, &toolkits, settings = settings_] { follow_toolkits(toolkits, settings); });
    }
    drain(*server);
    return false;
  }

  // Returns the signal, if one came.
  int accept_or_signal(Server& server, std::chrono::milliseconds timeout) {
    std::vector<pollfd> watched{{signals_.get(), POLLIN, 0}};
    for (const auto& listener : listeners_) watched.push_back({listener->descriptor(), POLLIN, 0});
    poll(watched.data(), watched.size(), static_cast<int>(timeout.count()));
    for (size_t index = 1; index < watched.size(); ++index) {
      Descriptor connection =
          watched[index].revents != 0
              ? doorways_[index - 1].accept_from(watched[index].fd, settings_.max_user_connections)
              : Descriptor();
      if (connection) server.serve(std::move(connection));
    }
    signalfd_siginfo signal{};
    if (watched[0].revents == 0 || read(signals_.get(), &signal, sizeof signal) != sizeof signal) return 0;
    is_stopping_ = is_stopping_ || signal.ssi_signo != SIGHUP;
    return static_cast<int>(signal.ssi_signo);
  }

  // A toolkit that is upgraded in place is taken up by itself. Halfway through, it may not load.
  void follow_toolkits(Toolkits& toolkits, const Settings& settings) {
    if (Clock::now() >= next_toolkit_check_) {
      const Result<> configured = toolkits.configure(settings);
      const std::string trouble = configured ? "" : configured.error().message;
      if (std::exchange(toolkit_trouble_, trouble) != trouble && !configured)
        spdlog::warn("keeping the toolkits as they were: {}", printable(trouble));
      next_toolkit_check_ = Clock::now() + (configured ? 2s : 10s);
      toolkits.maintain();
    }
    in_upkeep_ = false;
  }

  // Toolkits take a while to load, so that is left to the upkeep. Whether they are there is checked here.
  void reload(Server& server, Toolkits& toolkits, TaskThreads& upkeep) {
    auto reloaded = command_line_.settings();
    if (const auto found = reloaded ? find_toolkits(*reloaded) : Result<>(); !found) reloaded = found.error();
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

  // A second signal does not wait.
  void drain(Server& server) {
    spdlog::info("stopping");
    notify_systemd("STOPPING=1");
    for (const auto& listener : listeners_) listener->close();
    server.drain();
    const auto deadline = Clock::now() + settings_.stop_timeout;
    while (!server.is_drained() && Clock::now() < deadline) {
      if (const int signal = accept_or_signal(server, 5ms); signal != 0 && signal != SIGHUP) return;
    }
  }

  const CommandLine& command_line_;
  Settings settings_;
  const Descriptor signals_ = take_over_signals();
  // First to be taken and last to go: "cachectl stop" waits for their claims to end.
  std::vector<std::unique_ptr<Listener>> listeners_;
  // Empty without an admin socket.
  std::string admin_address_;
  // Apart, so that root in a container cannot use up the administrator's connections.
  Doorway doorways_[3];
  std::unique_ptr<SharedStore> shared_;
  bool is_stopping_ = false;

  std::atomic<bool> in_upkeep_ = false;
  // The upkeep thread's own.
  Clock::time_point next_toolkit_check_;
  std::string toolkit_trouble_;
};

}  // namespace

Result<> check_named_files(const Settings& settings) {
  const auto shared = Cluster::open_store(settings);
  return shared ? find_toolkits(settings) : shared.error();
}

Result<> run_daemon(const CommandLine& command_line, Settings settings) {
  return Daemon(command_line, std::move(settings)).run();
}

}  // namespace kcache::core
