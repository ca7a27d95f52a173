#include "client/transport/endpoints.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <filesystem>

#include "client/transport/job_cluster.hpp"
#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/os/unix_socket.hpp"

namespace kcache::core {
namespace {

// Returns the id of the process that listens at the socket, or -1 if there is none.
pid_t listener_at(const std::string& path) {
  const auto connection = connect_to(path, std::chrono::seconds(1));
  ucred peer{-1, 0, 0};
  socklen_t size = sizeof peer;
  if (connection) getsockopt(connection->get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return peer.pid;
}

std::string advice_for(const Endpoint& endpoint) {
  if (access(endpoint.socket.c_str(), W_OK) != 0 && errno == EACCES)
    return "This user may not open that socket. \"cachectl start\" starts a personal daemon, which is used "
           "if KCACHE_SOCKET is not set";
  if (endpoint.kind == Endpoint::Kind::named)
    return "Check KCACHE_SOCKET, or start a daemon there with \"cachectl start\"";
  return "Start the service with \"systemctl start kcached\", or a personal daemon with \"cachectl start\"";
}

// Adds the sockets of the personal daemons that jobs with a cluster have started on the same store.
void add_sockets_with_clusters(std::vector<Endpoint>& endpoints) {
  if (endpoints.back().kind != Endpoint::Kind::personal || job_cluster()) return;
  const std::filesystem::path plain = endpoints.back().socket;
  const std::string start = plain.stem().string() + "-";
  std::error_code error;
  for (std::filesystem::directory_iterator file(plain.parent_path(), error), end; file != end;
       file.increment(error)) {
    if (file->path().extension() == ".sock" && file->path().stem().string().starts_with(start))
      endpoints.push_back({Endpoint::Kind::personal, file->path()});
  }
}

}  // namespace

std::vector<Endpoint> find_endpoints() {
  const std::string named = environment_value("KCACHE_SOCKET");
  if (!named.empty()) return {{Endpoint::Kind::named, named}};
  const std::string system = environment_value("KCACHE_SYSTEM_SOCKET");
  std::vector<Endpoint> endpoints{{Endpoint::Kind::system, system.empty() ? system_socket_path : system}};
  const auto personal = personal_socket();
  if (!personal) return endpoints;
  if (job_cluster()) endpoints.clear();
  endpoints.push_back({Endpoint::Kind::personal, *personal});
  return endpoints;
}

std::vector<Endpoint> find_admin_endpoints() {
  std::vector<Endpoint> endpoints = find_endpoints();
  add_sockets_with_clusters(endpoints);
  if (endpoints.front().kind == Endpoint::Kind::personal) return endpoints;
  std::string admin = environment_value("KCACHE_ADMIN_SOCKET");
  const Endpoint& first = endpoints.front();
  if (admin.empty() && first.socket == system_socket_path) admin = system_admin_socket_path;
  if (admin.empty() || access(admin.c_str(), W_OK) != 0) return endpoints;
  // If the user has named a daemon, the admin socket must belong to that same daemon.
  if (first.kind == Endpoint::Kind::named && listener_at(admin) != listener_at(first.socket))
    return endpoints;
  endpoints.insert(endpoints.begin(), {Endpoint::Kind::system, admin});
  return endpoints;
}

Result<std::string> personal_store() {
  std::filesystem::path cache = environment_value("XDG_CACHE_HOME");
  if (!cache.is_absolute()) cache = std::filesystem::path(environment_value("HOME")) / ".cache";
  if (!cache.is_absolute()) {
    const auto folder = private_folder();
    if (!folder) return folder.error();
    cache = *folder;
  }
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  const bool is_usable_name = host[0] != '\0' && host[0] != '/';
  const std::filesystem::path store = cache / "kcache" / (is_usable_name ? host : "localhost");
  return store.lexically_normal().string();
}

// Whoever can write to a socket's folder could pose as the daemon, and so supply this process's code.
bool claim_folder(const std::string& path) {
  mkdir(path.c_str(), 0700);
  struct stat status {};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
         (status.st_mode & 0077) == 0;
}

Result<std::string> private_folder() {
  const std::string default_folder = "/tmp/kcache-" + std::to_string(geteuid());
  if (claim_folder(default_folder)) return default_folder;
  const std::string runtime = environment_value("XDG_RUNTIME_DIR");
  if (runtime.starts_with('/') && claim_folder(runtime + "/kcache")) return runtime + "/kcache";
  return Error{
      ErrorCode::permission_denied,
      default_folder + " is not a folder that only this user can enter. Remove it, or set XDG_RUNTIME_DIR"};
}

Result<std::string> personal_socket() {
  const auto store = personal_store();
  if (!store) return store.error();
  const auto folder = private_folder();
  if (!folder) return folder.error();
  constexpr size_t name_digits = 16;
  std::string name = Hasher().field("store", *store).finish().hex().substr(0, name_digits);
  if (const auto cluster = job_cluster()) name += "-" + cluster->id;
  return *folder + "/" + name + ".sock";
}

Result<Connected> connect_to_first(std::span<const Endpoint> endpoints, const StartDaemon& start) {
  std::string failures;
  for (const Endpoint& endpoint : endpoints) {
    auto connection = GrpcConnection::open(endpoint.socket);
    if (!connection && endpoint.kind == Endpoint::Kind::personal && start) {
      if (const auto started = start(endpoint.socket); !started)
        return Error{ErrorCode::unreachable, started.error().message};
      connection = GrpcConnection::open(endpoint.socket);
    }
    if (connection) return Connected{endpoint.socket, std::move(*connection)};
    failures += connection.error().message + ". ";
  }
  return Error{ErrorCode::unreachable, failures + advice_for(endpoints.back())};
}

}  // namespace kcache::core
