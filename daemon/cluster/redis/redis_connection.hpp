#pragma once

#include "daemon/cluster/redis/redis_socket.hpp"

struct redisReader;

namespace kcache::core {

using RedisCommand = std::vector<std::string_view>;

struct RedisReply {
  // Nil and arrays have no text. The text of a number is its digits.
  std::optional<std::string> text;
  std::vector<RedisReply> items;
};

// A connection to one server that has logged in. It belongs to the ConnectionPool while it is idle, and
// otherwise to the one thread that uses it.
//
// hiredis writes the commands and parses the replies, and a RedisSocket moves their bytes. The connections of
// hiredis are not used, for two reasons. Neither Debian 12's hiredis nor conda-forge's is built with TLS.
// Also, their time-outs apply to each read, so a server that sends one byte at a time would never exceed
// them.
class RedisConnection {
 public:
  static Result<std::unique_ptr<RedisConnection>> open(const RedisAddress& address, const RedisNode& node,
                                                       TimePoint deadline);
  RedisConnection(RedisSocket socket, bool uses_tls);

  // Commands are written together, and their replies are then read in the same order. Both calls put the
  // deadline off by a second for each 8 MB that they move.
  //
  // The error is `io` if the server has refused the command. Its message is then the server's own, which may
  // repeat the password. After any other error, the connection is of no more use.
  Result<> write(const std::vector<RedisCommand>& commands, TimePoint& deadline);
  Result<RedisReply> read_reply(TimePoint& deadline);
  bool is_closed_by_server() const { return socket_.has_input(); }

 private:
  Result<RedisReply> call(const RedisCommand& command, TimePoint deadline);
  Error with_advice(Error error, TimePoint deadline) const;

  RedisSocket socket_;
  const bool uses_tls_;
  const std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  // This counts the elements of the arrays in the reply that is being read.
  size_t elements_ = 0;
  bool has_answered_ = false;
};

}  // namespace kcache::core
