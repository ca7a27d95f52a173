#include "client/cachectl/daemons/personal_daemon.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <thread>

#include "client/cachectl/daemons/personal_store.hpp"
#include "client/cachectl/daemons/store_folders.hpp"
#include "client/process/process_context.hpp"
#include "client/process/supervisor.hpp"
#include "client/transport/endpoints.hpp"
#include "client/transport/grpc_connection.hpp"
#include "client/transport/job_cluster.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/os/file_lock.hpp"
#include "common/os/install_layout.hpp"
#include "common/os/separated_list.hpp"
#include "common/os/shared_library.hpp"
#include "common/os/spawn.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds start_timeout(30);
constexpr std::chrono::milliseconds poll_period(10);
constexpr std::chrono::milliseconds start_poll_period(2);

bool is_listening(const std::string& socket) {
  return static_cast<bool>(connect_to(socket, silence_limit));
}

// A daemon that has just been killed goes on listening until the kernel has freed its memory. A call to it
// ends only when that is over. One that is frozen still counts as running.
bool is_running(const std::string& socket) {
  const auto connection = GrpcConnection::open(socket);
  if (!connection) return false;
  return (*connection)->call("/kcache.v1.Admin/Ping", "") || is_listening(socket);
}

// The daemon works for the whole job, but the rank that starts it may have been pinned, niced or limited.
// This undoes as much of that as the kernel allows. The job's cgroup still limits which cores it may use.
void lift_limits() {
  constexpr size_t max_cores = 8192;
  cpu_set_t cores[max_cores / CPU_SETSIZE];
  std::memset(cores, 0xff, sizeof cores);
  sched_setaffinity(0, sizeof cores, cores);
  for (const auto resource : {RLIMIT_CPU, RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NICE}) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    if (setrlimit(resource, &limit) == 0) continue;
    // Without privileges, the soft limit can still rise to the hard one.
    if (getrlimit(resource, &limit) != 0) continue;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_OTHER, &no_priority);
  if (getpriority(PRIO_PROCESS, 0) > 0) setpriority(PRIO_PROCESS, 0, 0);
}

// The daemon inherits the environment. It has no use for the secret, and other users could read a key among
// its arguments.
void enter_daemon_environment(const std::optional<JobCluster>& cluster) {
  unsetenv("KCACHE_SCOPE");
  if (cluster) setenv("KCACHE_CLUSTER_KEY", cluster->key.c_str(), 1);
}

// Runs the command as an orphan in a session of its own, with none of this process's descriptors. Returns the
// read end of a pipe, which reaches end-of-file when the command has exited.
Result<Descriptor> spawn_detached(const std::vector<std::string>& command, int log) {
  std::vector<const char*> arguments = c_strings(command);
  arguments.push_back(nullptr);
  auto alive = make_pipe();
  if (!alive) return alive.error();

  const auto cluster = job_cluster();
  const pid_t child = fork();
  if (child < 0) return process_failure("cannot start " + command.front(), errno);
  if (child == 0) {
    if (setsid() < 0) _exit(0);
    const pid_t grandchild = fork();
    if (grandchild != 0) _exit(grandchild < 0 ? errno : 0);
    lift_limits();
    enter_daemon_environment(cluster);
    // The command gets its three standard descriptors and the pipe. They are first copied to higher numbers,
    // because they may have low ones if this process had closed its own standard descriptors.
    constexpr int kept_count = 4;
    const int null_device = open("/dev/null", O_RDONLY);
    const int kept[kept_count] = {fcntl(null_device, F_DUPFD, kept_count), fcntl(log, F_DUPFD, kept_count),
                                  fcntl(log, F_DUPFD, kept_count),
                                  fcntl(alive->writing.get(), F_DUPFD, kept_count)};
    for (int number = 0; number < kept_count; ++number) dup2(kept[number], number);
    close_descriptors_from(kept_count);
    execv(arguments.front(), const_cast<char**>(arguments.data()));
    _exit(exit_command_not_found);
  }
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  if (WEXITSTATUS(status) != 0)
    return process_failure("cannot start " + command.front(), WEXITSTATUS(status));
  return std::move(alive->reading);
}

// Finds the cause in what a daemon has written before it exited. That is its last error, or else the first
// line that is not of its log, such as a complaint about its flags or a library's last words.
std::string cause_of_exit(const std::string& logged, const std::string& log_path) {
  constexpr std::string_view marker = "error: ";
  if (const size_t at = logged.rfind(marker); at != std::string::npos) {
    const std::string rest = logged.substr(at + marker.size());
    return rest.substr(0, rest.find('\n'));
  }
  std::istringstream lines(logged);
  for (std::string line; std::getline(lines, line);) {
    if (!contains(line, "kcached: info: ") && !contains(line, "kcached: warning: ")) return line;
  }
  return "it crashed or was killed. See " + log_path;
}

// Starts the daemon and returns true once it listens. If it exits first, the error quotes its log.
Result<bool> launch(const std::vector<std::string>& command, const std::string& socket,
                    const std::string& log_path, Clock::time_point deadline) {
  std::error_code error;
  if (fs::file_size(log_path, error) > mebibyte && !error) fs::remove(log_path, error);
  const Descriptor log(open(log_path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log) {
    const int cause = errno;
    return system_failure("cannot write " + log_path, cause);
  }
  const off_t log_start = lseek(log.get(), 0, SEEK_END);
  const auto exited = spawn_detached(command, log.get());
  if (!exited) return exited.error();
  while (Clock::now() < deadline) {
    if (is_listening(socket)) return true;
    if (wait_for(exited->get(), POLLIN, start_poll_period) == 0) continue;
    std::string logged;
    if (lseek(log.get(), log_start, SEEK_SET) >= 0) read_to_end(log.get(), logged);
    return Error{ErrorCode::io, "kcached did not start: " + cause_of_exit(logged, log_path)};
  }
  return Error{ErrorCode::io,
               "kcached has not started after " + format_duration(start_timeout) + ". See " + log_path};
}

// Only the usual personal socket is shared between jobs, because a user who names another socket wants a
// daemon there.
bool may_share_daemon(const std::string& socket) {
  const auto usual = personal_socket();
  return usual && *usual == socket;
}

// Returns the socket inside the store through which jobs share a daemon, or an empty string.
std::string shared_socket(const std::string& socket, const std::string& store) {
  return may_share_daemon(socket) ? socket_in_store(store, socket) : "";
}

// If another job's daemon has the store, this links `socket` to that daemon and returns true. Otherwise it
// removes any such link that is left from before.
bool link_to_other_daemon(const std::string& socket, const std::string& store) {
  const std::string shared = shared_socket(socket, store);
  if (shared.empty()) return false;
  std::error_code error;
  if (!is_running(shared)) {
    if (fs::is_symlink(socket, error)) fs::remove(socket, error);
    return false;
  }
  if (is_listening(socket)) return true;
  fs::remove(socket, error);
  fs::create_symlink(shared, socket, error);
  return !error;
}

// A daemon that was killed has left its socket behind, and loses its locks one by one just after it has
// stopped listening. The wait is short, as a live daemon at another socket may have taken the store since.
void wait_for_killed_daemon(const std::string& socket, const std::string& store) {
  const std::string shared = shared_socket(socket, store);
  std::error_code error;
  if (!fs::exists(socket, error) && !fs::exists(shared, error)) return;
  const std::string locks[] = {socket_lock_path(socket), socket_lock_path(shared.empty() ? socket : shared),
                               store + "/lock"};
  const auto deadline = Clock::now() + silence_limit;
  while (std::ranges::any_of(locks, FileLock::is_held) && Clock::now() < deadline)
    std::this_thread::sleep_for(poll_period);
}

// The daemon of another cluster, or of none, may have the store. If no job is using that daemon, it is
// stopped, so that its entries serve this job too. Returns false if the store stays taken.
bool free_store(const std::string& socket, const std::string& store, Clock::time_point deadline) {
  if (!may_share_daemon(socket)) return true;
  const fs::path shared = shared_socket(socket, store);
  const auto is_taken = [&] { return FileLock::is_held(store + "/lock"); };
  for (const std::string& name : live_sockets_in(store)) {
    if (name == shared.filename()) continue;
    v1::StopRequest request;
    request.set_only_if_unused(true);
    auto admin = AdminClient::connect({{Endpoint::Kind::named, shared.parent_path() / name}});
    const auto answer = admin ? admin->call<v1::StopResponse>("Stop", request) : admin.error();
    if (!answer || answer->goes_on()) return false;
    while (is_taken() && Clock::now() < deadline) std::this_thread::sleep_for(poll_period);
    return !is_taken();
  }
  return !job_cluster() || !is_taken();
}

Result<std::vector<std::string>> command_for(const std::string& socket, const std::string& store,
                                             const std::vector<std::string>& flags) {
  const auto kcached = installed_file(Folder::bin, "kcached");
  if (!kcached) return kcached.error();
  std::error_code error;
  std::vector<std::string> command{*kcached, "--socket", fs::absolute(socket, error), "--store", store};
  if (const std::string shared = shared_socket(socket, store); !shared.empty())
    command.insert(command.end(), {"--extra-socket", shared});
  // Flags override a config file. These three are only defaults, so they are left out when there is such a
  // file.
  const auto is_config = [](const std::string& flag) { return flag.starts_with("--config"); };
  if (std::none_of(flags.begin(), flags.end(), is_config))
    command.insert(command.end(), {"--idle-exit", "3h", "--adopt", "anyone", "--supplied", "per-user"});
  if (const auto cluster = job_cluster()) {
    // Any user can read a daemon's arguments.
    const std::string server = cluster->url.substr(std::min(cluster->url.find("//"), cluster->url.size()));
    const size_t at = server.rfind('@');
    if (!cluster->url.starts_with("file:") && at != std::string::npos && server.find(':') < at)
      return Error{ErrorCode::invalid_argument, "KCACHE_CLUSTER must not have a password in it"};
    command.insert(command.end(), {"--cluster", cluster->url});
  }
  for (const std::string& bundle : named_bundles()) command.insert(command.end(), {"--bundle", bundle});
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

Result<std::string> store_for(const std::string& socket) {
  const auto address = socket_address(socket);
  if (!address) return address.error();
  return prepare_personal_store(may_share_daemon(socket), !named_bundles().empty());
}

}  // namespace

Result<std::vector<std::string>> personal_command(const std::string& socket,
                                                  const std::vector<std::string>& flags) {
  const auto store = store_for(socket);
  if (!store) return store.error();
  // The result is not needed: if a link is made, kcached itself reports that a daemon is already there.
  if (!link_to_other_daemon(socket, *store)) free_store(socket, *store, Clock::now() + start_timeout);
  auto command = command_for(socket, *store, flags);
  enter_daemon_environment(job_cluster());
  return command;
}

Result<bool> start_personal_daemon(const std::string& socket, const std::vector<std::string>& flags) {
  if (is_running(socket)) return false;
  const auto first_store = store_for(socket);
  if (!first_store) return first_store.error();
  std::string store = *first_store;
  const auto deadline = Clock::now() + start_timeout;
  for (int stores = 1;;) {
    const auto command = command_for(socket, store, flags);
    if (!command) return command.error();
    const auto lock = FileLock::acquire(store + "/" + store_start_lock_name);
    if (is_listening(socket)) return false;
    // Two callers that name one socket may have chosen different stores, and so hold different locks.
    const bool is_starting = lock && !may_share_daemon(socket) && Clock::now() < deadline &&
                             FileLock::is_held(socket_lock_path(socket));
    if (lock && !is_starting) {
      const bool is_linked = link_to_other_daemon(socket, store);
      if (is_linked) return false;
      wait_for_killed_daemon(socket, store);
      if (free_store(socket, store, deadline - start_timeout / 2))
        return launch(*command, socket, store + "/" + store_log_name, deadline);
      store = *first_store + "." + std::to_string(++stores);
      claim_folder(store);
      continue;
    }
    if (!lock && (lock.error().code != ErrorCode::busy || Clock::now() > deadline)) return lock.error();
    std::this_thread::sleep_for(poll_period);
  }
}

Result<AdminClient> connect_or_start() {
  const std::vector<Endpoint> endpoints = find_endpoints();
  auto admin = AdminClient::connect(endpoints);
  const bool may_start = getenv("KCACHE_START_DAEMON") == nullptr || is_switched_on("KCACHE_START_DAEMON");
  if (admin || endpoints.back().kind != Endpoint::Kind::personal || !may_start) return admin;
  if (const auto started = start_personal_daemon(endpoints.back().socket, flags_for_job()); !started)
    return started.error();
  return AdminClient::connect(endpoints);
}

std::vector<std::string> named_bundles() {
  std::vector<std::string> paths = pieces_of(environment_value("KCACHE_BUNDLES"), ":");
  std::error_code error;
  for (std::string& path : paths) path = fs::absolute(path, error);
  return paths;
}

CacheClient make_client(bool fallback) {
  const auto start_daemon = [](const std::string& socket) -> Result<> {
    const auto started = start_personal_daemon(socket, flags_for_job());
    if (!started) return started.error();
    return {};
  };
  return CacheClient({{}, fallback, start_daemon});
}

}  // namespace kcache::core
