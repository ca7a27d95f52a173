#include "daemon/cluster/redis/redis_address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <future>
#include <system_error>
#include <thread>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

bool is_port(std::string_view text) {
  if (!all_digits(text) || text.size() > 5) return false;
  const int number = std::stoi(std::string(text));
  return number > 0 && number < 65536;
}

Result<std::vector<RedisNode>> look_up(const RedisNode& node) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(node.host.c_str(), nullptr, &wanted, &found); status != 0)
    return Error{ErrorCode::unreachable, "cannot resolve " + node.host + ": " + gai_strerror(status)};
  std::vector<RedisNode> nodes;
  for (const addrinfo* one = found; one != nullptr; one = one->ai_next) {
    char number[NI_MAXHOST];
    if (getnameinfo(one->ai_addr, one->ai_addrlen, number, sizeof number, nullptr, 0, NI_NUMERICHOST) == 0)
      nodes.push_back({number, node.port, node.name});
  }
  freeaddrinfo(found);
  if (nodes.empty()) return Error{ErrorCode::unreachable, "cannot resolve " + node.host};
  return nodes;
}

}  // namespace

bool is_numeric_host(const std::string& host) {
  in_addr ignored{};
  return contains(host, ":") || inet_pton(AF_INET, host.c_str(), &ignored) == 1;
}

std::optional<RedisNode> RedisNode::make(std::string_view host, std::string_view port) {
  constexpr size_t longest_host = 255;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host.size() > longest_host || has_nul(host) || !is_port(port)) return std::nullopt;
  return RedisNode{std::string(host), std::string(port), std::string(host)};
}

std::optional<RedisNode> RedisNode::neighbour(std::string_view named_host,
                                              std::string_view named_port) const {
  // Redis writes a question mark for a node that should have announced a host name, and has not.
  if (named_host == "?") return std::nullopt;
  if (!named_host.empty()) return make(named_host, named_port);
  if (!is_port(named_port)) return std::nullopt;
  return RedisNode{host, std::string(named_port), name};
}

// getaddrinfo() has no time limit and cannot be interrupted, so it runs on a thread that can be left behind.
Result<std::vector<RedisNode>> RedisNode::resolve(TimePoint deadline) const {
  if (is_numeric_host(host)) return std::vector{*this};
  std::packaged_task task([node = *this] { return look_up(node); });
  auto nodes = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error& error) {
    return Error{ErrorCode::unreachable, "cannot resolve " + host + ": " + error.what()};
  }
  if (nodes.wait_until(deadline) != std::future_status::ready)
    return Error{ErrorCode::unreachable, "cannot resolve " + host + " in time"};
  return nodes.get();
}

std::string RedisNode::endpoint() const {
  if (contains(host, ":")) return "[" + host + "]:" + port;
  return host + ":" + port;
}

Result<RedisAddress> RedisAddress::parse(const std::string& url) {
  const Error malformed{ErrorCode::invalid_argument,
                        "cluster must be like redis://HOST:PORT or rediss://HOST:PORT"};
  RedisAddress address;
  address.uses_tls = url.starts_with("rediss://");
  if (!address.uses_tls && !url.starts_with("redis://")) return malformed;
  std::string rest = url.substr(url.find("//") + 2);
  if (const size_t at = rest.rfind('@'); at != std::string::npos) {
    address.user = rest.substr(0, at);
    rest.erase(0, at + 1);
  }
  if (contains(address.user, ":") || contains(rest, "?")) {
    return Error{
        ErrorCode::invalid_argument,
        "cluster must not have a password in it. Put that in a file, and name the file as cluster-password"};
  }
  std::string endpoint = rest.substr(0, rest.find('/'));
  address.database = rest.substr(std::min(endpoint.size() + 1, rest.size()));
  if (!contains(endpoint, ":") || endpoint.ends_with(']')) endpoint += ":6379";
  const size_t colon = endpoint.rfind(':');
  const auto node = RedisNode::make(endpoint.substr(0, colon), endpoint.substr(colon + 1));
  if (!node || !(address.database.empty() || all_digits(address.database))) return malformed;
  address.node = *node;
  return address;
}

}  // namespace kcache::core
