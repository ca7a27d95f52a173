#include "tests/support/redis_server.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>

#include "common/base/text.hpp"

namespace kcache::testing {

int free_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0)
    throw std::runtime_error("no port is free");
  return ntohs(address.sin_port);
}

RedisServer::RedisServer(const Scratch& scratch, Strings flags, std::string password)
    : folder_(scratch.path("redis-" + port_)), flags_(std::move(flags)), password_(std::move(password)) {
  std::filesystem::create_directories(folder_);
  start();
}

void RedisServer::start() {
  const Strings command{on_path("redis-server"), "--bind", "127.0.0.1", "--port", port_, "--save", "",
                        "--requirepass",         password_};
  process_ = std::make_unique<Process>(Launch{command + flags_, {}, folder_});
  wait_until("Redis answers", [&] { return this->command({"ping"}) == "PONG"; });
}

std::string RedisServer::command(const Strings& words) const {
  Launch launch{Strings{on_path("redis-cli"), "-h", "127.0.0.1", "-p", port_} + words};
  if (!password_.empty()) launch.environment["REDISCLI_AUTH"] = password_;
  return std::string(trimmed(run(launch).out));
}

Strings cluster_flags(const Scratch& scratch, const RedisServer& server) {
  return {"--cluster", server.url(), "--cluster-key", scratch.write("cluster.key", std::string(32, 'k'))};
}

}  // namespace kcache::testing
