#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>

#include "common/install_layout.hpp"
#include "common/text.hpp"
#include "daemon/command_line.hpp"
#include "daemon/service/listener.hpp"
#include "daemon/service/server.hpp"
#include "daemon/store/store_directory.hpp"

namespace kcache::core {
namespace {

// Before any thread starts. The descriptor becomes readable when the daemon should stop.
Descriptor take_over_signals() {
  sigset_t stops;
  sigemptyset(&stops);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&stops, number);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
  // Whoever started the daemon may have left this ignored, and then no child could be waited for.
  std::signal(SIGCHLD, SIG_DFL);
  return Descriptor(signalfd(-1, &stops, SFD_CLOEXEC));
}

void allow_many_connections() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

Result<> run(const Settings& settings) {
  const Descriptor stop = take_over_signals();
  allow_many_connections();
  // First to be taken and last to go: "cachectl stop" waits for this claim to end.
  const auto listener = Listener::claim(settings.socket);
  if (!listener) return listener.error();
  const auto worker = sibling_executable(KCACHE_WORKER_DIR_FROM_BIN "/kcache-worker");
  if (!worker) return worker.error();
  const auto directory = StoreDirectory::open(settings.store);
  if (!directory) return directory.error();
  auto database = (*directory)->open_database();
  if (!database) return database.error();
  Store store(std::move(*database), settings.max_size, settings.memory_cache);
  auto toolkits = open_toolkits(settings, (*directory)->toolkits(), *worker);
  if (!toolkits) return toolkits.error();
  for (const auto& toolkit : *toolkits) {
    spdlog::info("NVRTC {} from {}", toolkit->compiler().version(), printable(toolkit->directory()));
  }

  const auto server = Server::start(settings, store, std::move(*toolkits));
  if (auto listening = (*listener)->listen(); !listening) return listening;
  spdlog::info("serving {} entries from {} on {}", store.figures().totals.entries, printable(settings.store),
               printable(settings.socket));
  (*listener)->accept_until(stop.get(), [&](Descriptor connection) { server->serve(std::move(connection)); });
  spdlog::info("stopping");
  (*listener)->close();
  return {};
}

}  // namespace
}  // namespace kcache::core

int main(int argc, char** argv) {
  const auto parsed = kcache::core::parse_command_line(argc, argv);
  const auto* settings = std::get_if<kcache::core::Settings>(&parsed);
  if (settings == nullptr) return *std::get_if<int>(&parsed);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("kcached"));
  spdlog::set_pattern("%Y-%m-%d %T %n: %l: %v");
  const auto ran = kcache::core::run(*settings);
  if (!ran) spdlog::error("{}", kcache::core::printable(ran.error().message));
  return ran ? 0 : 1;
}
