#include "tests/support/redis_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

#include "common/base/text.hpp"

namespace kcache::testing {
namespace {

void make_certificate(const TestAuthority::Certificate& certificate, const Strings& flags) {
  const Strings command{on_path("openssl"), "req", "-x509", "-noenc", "-days", "2"};
  const Strings key{"-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", certificate.key_file};
  const Finished made = run({command + key + Strings{"-out", certificate.file} + flags});
  if (made.status != 0) throw std::runtime_error("openssl has failed: " + made.err);
}

}  // namespace

int free_port() {
  static std::vector<Descriptor> held;
  const int probe = held.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe, generic, size) != 0 || getsockname(probe, generic, &size) != 0)
    throw std::runtime_error("no port is free");
  return ntohs(address.sin_port);
}

TestAuthority::TestAuthority(const Scratch& scratch, const std::string& name)
    : stem_(scratch.path(name)), own_{stem_ + ".crt", stem_ + ".key", stem_ + ".crt"} {
  make_certificate(own_, {"-subj", "/CN=" + name});
}

TestAuthority::Certificate TestAuthority::issue(const std::string& names) {
  const std::string stem = stem_ + "-" + std::to_string(++issued_);
  Certificate issued{stem + ".crt", stem + ".key", own_.file};
  make_certificate(issued, {"-subj", "/O=tests", "-CA", own_.file, "-CAkey", own_.key_file, "-addext",
                            "subjectAltName=" + names, "-addext", "basicConstraints=CA:FALSE"});
  return issued;
}

RedisServer::RedisServer(const Scratch& scratch, Strings flags, std::string password, RedisPlace place)
    : place_(std::move(place)),
      folder_(scratch.path("redis-" + node())),
      flags_(std::move(flags)),
      password_(std::move(password)) {
  std::filesystem::create_directories(folder_);
  start();
}

void RedisServer::start() {
  const Strings command{on_path("redis-server"), "--bind", place_.host, "--save", "",
                        "--requirepass",         password_};
  Strings listening{"--port", place_.port};
  if (const auto& certificate = place_.certificate) {
    listening = Strings{"--port", "0", "--tls-port", place_.port, "--tls-cluster", "yes"} +
                Strings{"--tls-cert-file", certificate->file, "--tls-key-file", certificate->key_file} +
                Strings{"--tls-ca-cert-file", certificate->authority_file, "--tls-auth-clients", "no"};
  }
  process_ = std::make_unique<Process>(Launch{command + listening + flags_, {}, folder_});
  wait_until("Redis answers", [&] { return this->command({"ping"}) == "PONG"; });
}

std::string RedisServer::command(const Strings& words) const {
  Strings program{on_path("redis-cli"), "-h", place_.host, "-p", place_.port};
  if (place_.certificate)
    program = program + Strings{"--tls", "--cacert", place_.certificate->authority_file};
  Launch launch{program + words};
  if (!password_.empty()) launch.environment["REDISCLI_AUTH"] = password_;
  return std::string(trimmed(run(launch).out));
}

uint64_t RedisServer::figure(const std::string& label) const {
  const std::string info = command({"info", "everything"});
  const size_t at = info.find("\n" + label);
  return at == std::string::npos ? 0 : std::stoull(info.substr(at + 1 + label.size()));
}

ShardedRedis::ShardedRedis(const Scratch& scratch, const std::vector<RedisPlace>& places)
    : scratch_(scratch) {
  constexpr size_t slots = 16384;
  for (size_t index = 0; index < places.size(); ++index) {
    const RedisServer& server = add_server(places[index]);
    server.command({"cluster", "set-config-epoch", std::to_string(index + 1)});
    server.command({"cluster", "addslotsrange", std::to_string(slots * index / places.size()),
                    std::to_string(slots * (index + 1) / places.size() - 1)});
  }
  for (size_t index = 1; index < places.size(); ++index) introduce(servers_[index]);
  for (const RedisServer& server : servers_) {
    wait_until("the Redis Cluster serves", [&] {
      return contains(server.command({"cluster", "info"}), "cluster_state:ok");
    });
  }
}

RedisServer& ShardedRedis::add_server(const RedisPlace& place) {
  const std::string bus_port = std::to_string(free_port());
  bus_ports_.push_back(bus_port);
  const Strings flags{"--cluster-enabled",          "yes", "--cluster-port", bus_port,
                      "--repl-diskless-sync-delay", "0"};
  return servers_.emplace_back(scratch_, flags, "", place);
}

// The servers would also learn of each other by gossip, but that can take many seconds.
void ShardedRedis::introduce(const RedisServer& server) const {
  for (size_t index = 0; &servers_[index] != &server; ++index) {
    const RedisPlace& place = servers_[index].place();
    server.command({"cluster", "meet", place.host, place.port, bus_ports_[index]});
  }
}

RedisServer& ShardedRedis::add_replica_of(const RedisServer& primary) {
  RedisServer& replica = add_server({});
  introduce(replica);
  const std::string id = primary.command({"cluster", "myid"});
  wait_until("the replica knows its primary", [&] {
    return replica.command({"cluster", "replicate", id}) == "OK";
  });
  wait_until("the replica has the data", [&] {
    return contains(replica.command({"info", "replication"}), "master_link_status:up");
  });
  for (const RedisServer& server : servers_) {
    wait_until("the replica is known", [&] {
      return contains(server.command({"cluster", "replicas", id}), replica.node());
    });
  }
  return replica;
}

uint64_t ShardedRedis::figure(const std::string& label) const {
  uint64_t sum = 0;
  for (const RedisServer& server : servers_) sum += server.figure(label);
  return sum;
}

Strings cluster_flags(const Scratch& scratch, const RedisServer& server) {
  return {"--cluster",         server.url(),
          "--cluster-key",     scratch.write("cluster.key", std::string(32, 'k')),
          "--cluster-timeout", "30s"};
}

}  // namespace kcache::testing
