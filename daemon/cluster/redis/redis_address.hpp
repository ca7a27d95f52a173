#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

class TlsContext;

// Says where one Redis server listens. It is a plain value.
struct RedisNode {
  // Returns nothing if the host is empty or too long, or if the port is not a port's number.
  static std::optional<RedisNode> make(std::string_view host, std::string_view port);

  // Returns a node that this one has named in an answer. An empty host means this node's own.
  std::optional<RedisNode> neighbour(std::string_view named_host, std::string_view named_port) const;
  // Returns this node once for each numeric address of its host.
  Result<std::vector<RedisNode>> resolve(TimePoint deadline) const;
  // Returns HOST:PORT, which tells one server from another.
  std::string endpoint() const;

  std::string host;
  std::string port;
  // This is the host as the settings or Redis gave it, and so what a certificate has to name. resolve() keeps
  // it, because DNS is not trusted to say who a server is.
  std::string name;
};

// Says where Redis is and how to log in. The Redis client owns it and never changes it, so any thread may
// read it.
struct RedisAddress {
  // Parses redis://[USER@]HOST[:PORT][/DATABASE], or the same with rediss://. A URL with a password is
  // refused, and the error does not repeat the password.
  static Result<RedisAddress> parse(const std::string& url);

  RedisNode node;
  std::string user;
  std::string database;
  std::string password;
  bool uses_tls = false;
  // If TLS is used, the caller of parse() has to set this.
  std::shared_ptr<const TlsContext> tls;
};

bool is_numeric_host(const std::string& host);

}  // namespace kcache::core
