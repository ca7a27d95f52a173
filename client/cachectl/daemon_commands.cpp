// status, start and stop.

#include <filesystem>
#include <thread>

#include "client/cachectl/admin_client.hpp"
#include "client/cachectl/commands.hpp"
#include "client/cachectl/report.hpp"
#include "client/personal_daemon.hpp"
#include "client/process_context.hpp"
#include "common/file_lock.hpp"
#include "common/install_layout.hpp"
#include "common/units.hpp"
#include "common/unix_socket.hpp"

namespace kcache::core {
namespace {

// What start and stop act on: never the system's daemon, unless KCACHE_SOCKET names it.
Result<Endpoint> own_endpoint() {
  Endpoint last = find_endpoints().back();
  if (last.kind != Endpoint::Kind::system) return last;
  const auto socket = personal_socket();
  if (!socket) return socket.error();
  return Endpoint{Endpoint::Kind::personal, *socket};
}

// The daemon runs in "/", so it is given absolute paths.
Result<std::vector<std::string>> toolkit_flags(std::vector<std::string> directories) {
  if (directories.empty()) directories.emplace_back();
  std::vector<std::string> flags;
  for (const std::string& directory : directories) {
    const auto toolkit = own_toolkit(directory);
    if (!toolkit) return toolkit.error();
    if (*toolkit) flags.insert(flags.end(), {"--toolkit", (*toolkit)->directory});
  }
  return flags;
}

// The daemon gives up the lock on its socket last, after its store.
Result<> wait_until_gone(const std::string& socket) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (std::chrono::steady_clock::now() < deadline) {
    std::error_code error;
    if (!std::filesystem::exists(socket_lock_path(socket), error)) return {};
    if (FileLock::acquire(socket_lock_path(socket))) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return Error{ErrorCode::timed_out, "kcached at " + socket + " is still stopping after a minute"};
}

}  // namespace

int run_status(bool json) {
  auto admin = AdminClient::connect(find_endpoints());
  const auto status = admin ? admin->call<v1::StatusResponse>("Status", v1::StatusRequest()) : admin.error();
  if (!status) return fail(status.error(), json);
  using std::to_string;
  std::vector<std::vector<std::string>> rows{
      {"daemon", "kcached " + status->version() + ", process " + to_string(status->pid()) + ", up for " +
                     format_duration(std::chrono::seconds(std::max<uint64_t>(status->uptime_seconds(), 1)))},
      {"socket", admin->socket()},
      {"store", status->store() + ", at most " + format_size(status->max_size_bytes())},
      {"workers", to_string(status->running()) + " of " + to_string(status->workers()) + " compiling, " +
                      to_string(status->queued()) + " queued, " + to_string(status->waiting()) +
                      " waiting for those"}};
  Json toolkits = Json::array();
  for (const auto& toolkit : status->toolkits()) {
    const std::string digest = to_hex(toolkit.digest());
    toolkits.push_back(
        {{"digest", digest}, {"version", toolkit.version()}, {"directory", toolkit.directory()}});
    rows.push_back({"toolkit", "NVRTC " + toolkit.version() + " (" + digest.substr(0, 12) + ") from " +
                                   toolkit.directory()});
  }
  const Json report{{"version", status->version()},
                    {"pid", status->pid()},
                    {"uptime_seconds", status->uptime_seconds()},
                    {"socket", admin->socket()},
                    {"store", status->store()},
                    {"max_size_bytes", status->max_size_bytes()},
                    {"workers", status->workers()},
                    {"running", status->running()},
                    {"queued", status->queued()},
                    {"waiting", status->waiting()},
                    {"toolkits", toolkits}};
  json ? print_json(report) : print_table(rows);
  return exit_done;
}

int run_start(const std::vector<std::string>& toolkits, const std::vector<std::string>& daemon_flags,
              bool json) {
  const auto endpoint = own_endpoint();
  const auto kcached = endpoint ? sibling_executable("kcached") : endpoint.error();
  auto flags = kcached ? toolkit_flags(toolkits) : kcached.error();
  if (!flags) return fail(flags.error(), json);
  flags->insert(flags->end(), daemon_flags.begin(), daemon_flags.end());
  const auto started = start_personal_daemon(*kcached, endpoint->socket, *flags);
  if (!started) return fail(started.error(), json);
  if (!*started && !(toolkits.empty() && daemon_flags.empty())) {
    return fail({ErrorCode::busy, "kcached is already running at " + endpoint->socket +
                                      ". To change its settings, run \"cachectl stop\" first"},
                json);
  }
  json ? print_json({{"socket", endpoint->socket}, {"started", *started}})
       : print_line((*started ? "started kcached at " : "kcached is already running at ") + endpoint->socket);
  return exit_done;
}

int run_stop(bool json) {
  const auto endpoint = own_endpoint();
  auto admin = endpoint ? AdminClient::connect({*endpoint}) : endpoint.error();
  const auto asked = admin ? admin->call<v1::StopResponse>("Stop", v1::StopRequest()) : admin.error();
  const auto gone = asked ? wait_until_gone(endpoint->socket) : asked.error();
  if (!gone) return fail(gone.error(), json);
  json ? print_json({{"socket", endpoint->socket}}) : print_line("stopped kcached at " + endpoint->socket);
  return exit_done;
}

}  // namespace kcache::core
