#pragma once

#include <deque>

#include "tests/support/test_bed.hpp"

namespace kcache::testing {

// A port of the loopback interface on which nothing listens. It stays bound, so the kernel gives it to no
// other test. A server can take it all the same, as servers set SO_REUSEADDR.
int free_port();

// A certificate authority that the openssl program makes in the scratch folder.
class TestAuthority {
 public:
  struct Certificate {
    std::string file;
    std::string key_file;
    std::string authority_file;
  };

  TestAuthority(const Scratch& scratch, const std::string& name);

  const std::string& file() const { return own_.file; }
  // `names` is like "DNS:localhost,IP:127.0.0.1".
  Certificate issue(const std::string& names);

 private:
  const std::string stem_;
  const Certificate own_;
  int issued_ = 0;
};

// Says where a RedisServer listens. With a certificate, it speaks only TLS.
struct RedisPlace {
  std::optional<TestAuthority::Certificate> certificate = {};
  std::string host = "127.0.0.1";
  std::string port = std::to_string(free_port());
};

// A real redis-server on the loopback interface, with its files in the scratch folder.
class RedisServer {
 public:
  explicit RedisServer(const Scratch& scratch, Strings flags = {}, std::string password = "",
                       RedisPlace place = {});

  // Also after stop(), on the same port.
  void start();
  void stop() { process_.reset(); }
  Process& process() { return *process_; }

  const RedisPlace& place() const { return place_; }
  std::string node() const { return place_.host + ":" + place_.port; }
  std::string url() const { return (place_.certificate ? "rediss://" : "redis://") + node(); }
  // What redis-cli prints, less the last newline.
  std::string command(const Strings& words) const;
  // Returns the number that follows this text in the server's INFO, or zero if the text is not there.
  uint64_t figure(const std::string& label) const;

 private:
  const RedisPlace place_;
  const std::string folder_;
  const Strings flags_;
  const std::string password_;
  std::unique_ptr<Process> process_;
};

// A real Redis Cluster, whose primaries start with equal shares of the slots, in their order.
class ShardedRedis {
 public:
  // There is one primary for each place. It returns when all of them serve.
  ShardedRedis(const Scratch& scratch, const std::vector<RedisPlace>& places);

  RedisServer& operator[](size_t index) { return servers_[index]; }
  // It returns when the replica has its primary's data, and all servers know of it.
  RedisServer& add_replica_of(const RedisServer& primary);
  // Returns the sum of RedisServer::figure() over all servers.
  uint64_t figure(const std::string& label) const;

 private:
  RedisServer& add_server(const RedisPlace& place);
  void introduce(const RedisServer& server) const;

  const Scratch& scratch_;
  std::deque<RedisServer> servers_;
  Strings bus_ports_;
};

// The flags for a daemon that uses the server, with a key that is the same for all. Its timeout is one that
// a busy machine does not reach.
Strings cluster_flags(const Scratch& scratch, const RedisServer& server);

}  // namespace kcache::testing
