#pragma once

#include "tests/support/test_bed.hpp"

namespace kcache::testing {

// A port of the loopback interface that nothing was listening on just now.
int free_port();

// A real redis-server on the loopback interface, with its files in the scratch folder.
class RedisServer {
 public:
  explicit RedisServer(const Scratch& scratch, Strings flags = {}, std::string password = "");

  // Also after stop(), on the same port.
  void start();
  void stop() { process_.reset(); }
  Process& process() { return *process_; }

  std::string node() const { return "127.0.0.1:" + port_; }
  std::string url() const { return "redis://" + node(); }
  // What redis-cli prints, less the last newline.
  std::string command(const Strings& words) const;

 private:
  const std::string port_ = std::to_string(free_port());
  const std::string folder_;
  const Strings flags_;
  const std::string password_;
  std::unique_ptr<Process> process_;
};

// The flags for a daemon that uses the server, with a key that is the same for all.
Strings cluster_flags(const Scratch& scratch, const RedisServer& server);

}  // namespace kcache::testing
