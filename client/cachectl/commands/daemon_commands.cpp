// This file has the commands "status", "stats", "start" and "stop".

#include <unistd.h>

#include <filesystem>
#include <thread>

#include "client/cachectl/commands/bundle_notes.hpp"
#include "client/cachectl/commands/commands.hpp"
#include "client/cachectl/commands/toolkit_commands.hpp"
#include "client/cachectl/daemons/admin_client.hpp"
#include "client/cachectl/daemons/personal_daemon.hpp"
#include "client/cachectl/output/report.hpp"
#include "client/cachectl/output/users.hpp"
#include "common/base/units.hpp"
#include "common/os/file_lock.hpp"
#include "common/os/shared_library.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

// Returns the endpoint that "start" and "stop" act on. It is never the system's daemon, unless KCACHE_SOCKET
// names that.
Result<Endpoint> own_endpoint() {
  Endpoint last = find_endpoints().back();
  if (last.kind != Endpoint::Kind::system) return last;
  const auto socket = personal_socket();
  if (!socket) return socket.error();
  return Endpoint{Endpoint::Kind::personal, *socket};
}

std::string counter_text(const v1::StatsResponse::Counter& counter) {
  if (counter.name().ends_with("_bytes")) return format_size(counter.value());
  if (counter.name().ends_with("_milliseconds"))
    return format_duration(std::chrono::milliseconds(counter.value()));
  return std::to_string(counter.value());
}

// A request that joined another was also spared a compile, so it counts as a hit here.
double hit_rate(const Json& counters) {
  const double spared = counters.value("hits", 0.0) + counters.value("joined", 0.0);
  return spared / std::max(spared + counters.value("misses", 0.0), 1.0);
}

std::string percent(double rate) {
  return std::to_string(static_cast<int>(100 * rate)) + "%";
}

// The daemon releases the lock on its socket last, after it has closed its store. A free lock therefore means
// that it has stopped.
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

// Collects the counters of several users or tools, for both forms of the report.
class CounterTable {
 public:
  explicit CounterTable(const std::string& title) : rows_{{title, "HIT RATE"}} {}

  // `figures` starts with the fields that say whose counters these are, of which one is "name".
  void add(Json figures, const google::protobuf::RepeatedPtrField<v1::StatsResponse::Counter>& counters) {
    std::vector<std::string> row{figures["name"], ""};
    for (const auto& counter : counters) {
      figures[counter.name()] = counter.value();
      row.push_back(counter_text(counter));
      std::string title = counter.name().substr(0, counter.name().find('_'));
      for (char& letter : title) letter = static_cast<char>(std::toupper(letter));
      if (json_.empty()) rows_[0].push_back(title);
    }
    figures["hit_rate"] = hit_rate(figures);
    row[1] = percent(figures["hit_rate"]);
    json_.push_back(std::move(figures));
    rows_.push_back(std::move(row));
  }

  const Json& json() const { return json_; }
  void print() const {
    if (json_.empty()) return;
    print_line("");
    print_table(rows_);
  }

 private:
  Json json_ = Json::array();
  Rows rows_;
};

}  // namespace

int run_status(bool json) {
  auto admin = AdminClient::connect();
  if (!admin) return fail(admin.error(), json);
  const auto status = admin->call<v1::StatusResponse>("Status", scoped_request<v1::StatusRequest>());
  if (!status) return fail(status.error(), json);
  using std::to_string;
  Rows rows{
      {"daemon", "kcached " + status->version() + ", process " + to_string(status->pid()) + ", up for " +
                     format_duration(std::chrono::seconds(std::max<uint64_t>(status->uptime_seconds(), 1)))},
      {"socket", admin->socket()},
      {"store", status->store() + ", at most " + format_size(status->max_size_bytes())},
      {"workers", to_string(status->running()) + " of " + to_string(status->workers()) + " compiling, " +
                      to_string(status->queued()) + " queued, " + to_string(status->waiting()) +
                      " waiting for those"}};
  for (const auto& toolkit : status->toolkits()) rows.push_back({"toolkit", toolkit_text(toolkit)});
  if (!status->store_trouble().empty())
    rows.push_back({"trouble", "not storing: " + status->store_trouble()});
  Json bundles = Json::array();
  for (const auto& bundle : status->bundles()) {
    const std::vector<std::string> reasons = reasons_not_to_hit(bundle.targets());
    bundles.push_back({{"path", bundle.path()},
                       {"entries", bundle.entries()},
                       {"trouble", bundle.trouble()},
                       {"cannot_hit", reasons}});
    rows.push_back({"bundle", bundle.path() + ", " + counted(bundle.entries(), "entry", "entries")});
    for (const auto& toolkit : bundle.toolkits()) rows.push_back({"", "made by " + toolkit_name(toolkit)});
    if (!bundle.trouble().empty()) rows.push_back({"", bundle.trouble()});
    for (const std::string& reason : reasons) rows.push_back({"", reason});
  }
  Json cluster;
  if (!status->cluster().empty()) {
    const std::string& trouble = status->cluster_trouble();
    cluster = {{"url", status->cluster()},
               {"up", trouble.empty()},
               {"refusal", status->cluster_refusal()},
               {"trouble", trouble},
               {"read_only", status->cluster_read_only()}};
    rows.push_back({"cluster", status->cluster() + (status->cluster_read_only() ? ", read-only, " : ", ") +
                                   (trouble.empty() ? "up" : "down: " + trouble)});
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
                    {"toolkits", toolkits_json(*status)},
                    {"administrator", status->caller_is_administrator()},
                    {"store_trouble", status->store_trouble()},
                    {"cluster", cluster},
                    {"bundles", bundles}};
  return report_table(report, rows, json);
}

int run_stats(bool zero, bool json) {
  auto request = scoped_request<v1::StatsRequest>();
  request.set_zero(zero);
  auto admin = zero ? AdminClient::connect_to_change() : AdminClient::connect();
  if (!admin) return fail(admin.error(), json);
  const auto stats = admin->call<v1::StatsResponse>("Stats", request, AdminClient::long_call_limit);
  if (!stats) return fail(stats.error(), json);
  const uint64_t since = stats->since_unix_seconds();
  Json report = Json::object();
  Rows rows;
  for (const auto& counter : stats->counters()) {
    report[counter.name()] = counter.value();
    const bool is_detail = counter.name().starts_with("miss_") || counter.name().starts_with("cluster_") ||
                           counter.name().starts_with("pch_");
    if (!is_detail || counter.value() > 0)
      rows.push_back({counter.name(), counter_text(counter), counter.description()});
  }
  report["hit_rate"] = hit_rate(report);
  rows.insert(rows.begin(), {"hit_rate", percent(report["hit_rate"]),
                             "hits and joined requests, among those that were served"});

  if (since != 0) {
    report["since_unix_seconds"] = since;
    rows.push_back({"since", time_since(since), "when counting began"});
  }

  CounterTable users("USER");
  for (const auto& user : stats->users())
    users.add({{"uid", user.uid()}, {"name", user_name(user.uid())}}, user.counters());
  CounterTable supplied("SUPPLIED BY");
  for (const auto& tool : stats->supplied()) supplied.add({{"name", tool.name()}}, tool.counters());
  report["users"] = users.json();
  report["supplied"] = supplied.json();
  if (json) {
    print_json(report);
    return exit_done;
  }
  print_table(std::move(rows));
  users.print();
  supplied.print();
  return exit_done;
}

int run_start(const std::vector<std::string>& toolkits, const std::vector<std::string>& daemon_flags,
              bool foreground, bool json) {
  std::vector<std::string> flags;
  for (const std::string& directory : toolkits) flags.insert(flags.end(), {"--toolkit", directory});
  flags.insert(flags.end(), daemon_flags.begin(), daemon_flags.end());
  for (const char* other : {"--help", "-h", "--version", "--check"}) {
    if (std::count(flags.begin(), flags.end(), other) == 0) continue;
    fail(Error::invalid(std::string(other) + " starts no daemon. Run \"kcached " + other + "\""), json);
    return exit_usage;
  }
  const auto endpoint = own_endpoint();
  if (!endpoint) return fail(endpoint.error(), json);
  if (foreground) {
    const auto command = personal_command(endpoint->socket, flags);
    if (!command) return fail(command.error(), json);
    std::vector<const char*> arguments = c_strings(*command);
    arguments.push_back(nullptr);
    execv(arguments[0], const_cast<char**>(arguments.data()));
    return fail(system_failure("cannot run " + command->front(), errno), json);
  }
  const auto started = start_personal_daemon(endpoint->socket, flags);
  if (!started) return fail(started.error(), json);
  if (!*started && !flags.empty() && flags != flags_for_job()) {
    return fail({ErrorCode::busy, "kcached is already running at " + endpoint->socket +
                                      ". To change its settings, run \"cachectl stop\" first"},
                json);
  }
  return report_line({{"socket", endpoint->socket}, {"started", *started}},
                     (*started ? "started kcached at " : "kcached is already running at ") + endpoint->socket,
                     json);
}

int run_stop(bool json) {
  const auto endpoint = own_endpoint();
  if (!endpoint) return fail(endpoint.error(), json);
  const bool is_named = endpoint->kind == Endpoint::Kind::named;
  std::vector<Endpoint> endpoints = find_admin_endpoints();
  if (!is_named)
    std::erase_if(endpoints, [](const Endpoint& one) { return one.kind == Endpoint::Kind::system; });
  auto admin = AdminClient::connect(endpoints);
  if (!admin) return fail(admin.error(), json);
  const std::string socket = is_named ? endpoint->socket : admin->socket();
  // The socket may be a link to that of another job's daemon, whose lock is beside the link's target.
  std::error_code error;
  const std::string real_socket = std::filesystem::weakly_canonical(socket, error);
  const auto asked = admin->call<v1::StopResponse>("Stop", v1::StopRequest());
  if (!asked) return fail(asked.error(), json);
  const auto gone = wait_until_gone(real_socket);
  if (!gone) return fail(gone.error(), json);
  return report_line({{"socket", socket}}, "stopped kcached at " + socket, json);
}

}  // namespace kcache::core
