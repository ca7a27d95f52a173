#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/mutex.hpp"
#include "common/base/result.hpp"

struct redisContext;

namespace kcache::core {

// Says where Redis is and how to log in. The Redis client owns it and never changes it, so any thread may
// read it.
struct RedisAddress {
  // Parses redis://[USER@]HOST[:PORT][/DATABASE]. A URL with a password is refused, and the error does not
  // repeat the password.
  static Result<RedisAddress> parse(const std::string& url);

  // This has the form HOST:PORT.
  std::string node;
  std::string user;
  std::string database;
  std::string password;
};

struct RedisReply {
  // Nil and arrays have no text. The text of a number is its digits.
  std::optional<std::string> text;
  std::vector<RedisReply> items;
};

// A client for one Redis server, or for a Redis Cluster, whose redirections it follows. The RedisStore owns
// it, and it is thread-safe. Every call blocks for no longer than the timeout plus a second for each 8 MB,
// apart from the time to look up a host name.
//
// An error is `unreachable` if a server did not answer, and `io` if it refused the command.
//
// The routing for Redis Cluster is written by hand over hiredis, which has none, for two reasons. Debian 12
// packages none of the libraries that add it (hiredis-cluster, libvalkey and redis-plus-plus). Also, Redis is
// not trusted, so this client bounds the total time and size of each reply. For that it has to drive every
// read of hiredis itself, including those after a redirection.
class Redis {
 public:
  using Command = std::vector<std::string_view>;

  Redis(RedisAddress address, std::chrono::milliseconds timeout)
      : address_(std::move(address)), timeout_(timeout) {}

  // Sends the command to the node that has its key, which must be the command's second word.
  Result<RedisReply> call(const Command& command);
  // Sends the command to this node, and follows no redirection.
  Result<RedisReply> call_at(const std::string& node, const Command& command);

  // Looks the host up again, and checks whether a server answers. If one does, it forgets which nodes have
  // which keys.
  Result<> probe();
  // Returns the nodes that hold keys.
  Result<std::vector<std::string>> primaries();

 private:
  using Connection = std::unique_ptr<redisContext, void (*)(redisContext*)>;

  // The error may repeat the password, so it must go through without_password() before it leaves this class.
  Result<RedisReply> call_at(const std::string& node, const Command& command, bool sends_asking,
                             TimePoint deadline);
  Result<Connection> connect(const std::string& node, TimePoint deadline) const;
  Error without_password(const Error& error) const;
  std::string seed() const;

  const RedisAddress address_;
  const std::chrono::milliseconds timeout_;

  mutable Mutex mutex_;
  // This is the numeric address of the node that last answered a probe.
  std::string seed_ KCACHE_GUARDED_BY(mutex_);
  std::map<uint16_t, std::string> node_of_slot_ KCACHE_GUARDED_BY(mutex_);
  std::map<std::string, std::vector<Connection>> idle_ KCACHE_GUARDED_BY(mutex_);
};

}  // namespace kcache::core
