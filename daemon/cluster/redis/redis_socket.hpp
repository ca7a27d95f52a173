#pragma once

#include <span>

#include "common/os/descriptor.hpp"
#include "daemon/cluster/redis/redis_address.hpp"

struct ssl_st;

namespace kcache::core {

// A TCP connection to one server, with TLS if the address asks for it. No call waits past its deadline. Every
// error is `unreachable`, and the socket is of no use after one.
//
// A RedisConnection owns it, and one thread uses it at a time. With TLS, the process must ignore SIGPIPE.
class RedisSocket {
 public:
  // With TLS, the server's certificate must be trusted, and must name either this node or the configured one.
  // The second is allowed because managed services announce addresses, but have one certificate for the name
  // that their users are given.
  static Result<RedisSocket> open(const RedisAddress& address, const RedisNode& node, TimePoint deadline);

  Result<> write(std::string_view bytes, TimePoint deadline);
  // Waits for at least one byte, and returns how many it has read.
  Result<size_t> read(std::span<char> into, TimePoint deadline);
  // Between calls, this is true only if the server has closed the connection or broken the protocol.
  bool has_input() const;

 private:
  explicit RedisSocket(Descriptor descriptor);

  Result<> start_tls(const RedisAddress& address, const RedisNode& node, TimePoint deadline);
  Result<> check_name(const RedisAddress& address, const RedisNode& node) const;
  template <typename Call>
  Result<size_t> finish_tls_call(Call call, TimePoint deadline);
  template <typename Call>
  Result<size_t> finish_plain_call(Call call, short event, TimePoint deadline);

  Descriptor descriptor_;
  // This is null without TLS. It comes second, so that it can send its closing message before the descriptor
  // is closed.
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
};

}  // namespace kcache::core
