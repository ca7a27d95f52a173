#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "common/result.hpp"

struct redisContext;

namespace kcache::core {

struct RedisAddress {
  // redis://[USER@]HOST[:PORT][/DATABASE]. A password in it is refused, and is not repeated.
  static Result<RedisAddress> parse(const std::string& url);

  // HOST:PORT
  std::string node;
  std::string user;
  std::string database;
  std::string password;
};

struct RedisReply {
  // Nothing for nil and for an array. A number is its digits.
  std::optional<std::string> text;
  std::vector<RedisReply> items;
};

// One server, or a Redis Cluster, whose redirections it follows. Thread-safe. Every call blocks, for no
// longer than the timeout and a second for each 8 MB, apart from looking up a host name.
//
// The error is `unreachable` if a server did not answer, and `io` if it refused the command.
class Redis {
 public:
  using Command = std::vector<std::string_view>;

  Redis(RedisAddress address, std::chrono::milliseconds timeout)
      : address_(std::move(address)), timeout_(timeout) {}

  // The second word is the key.
  Result<RedisReply> call(const Command& command);
  Result<RedisReply> call_at(const std::string& node, const Command& command);

  // Looks the host up anew, forgets where the keys are, and sees whether a server answers.
  Result<> probe();
  // Those that hold keys.
  Result<std::vector<std::string>> primaries();

 private:
  using Clock = std::chrono::steady_clock;
  using Connection = std::unique_ptr<redisContext, void (*)(redisContext*)>;

  Result<RedisReply> call_at(const std::string& node, const Command& command, bool is_asked,
                             Clock::time_point deadline);
  Result<Connection> connect(const std::string& node, Clock::time_point deadline) const;
  std::string seed() const;

  const RedisAddress address_;
  const std::chrono::milliseconds timeout_;

  mutable std::mutex mutex_;
  // By number. The node that last answered a probe.
  std::string seed_;
  std::map<uint16_t, std::string> node_of_slot_;
  std::map<std::string, std::vector<Connection>> idle_;
};

}  // namespace kcache::core
