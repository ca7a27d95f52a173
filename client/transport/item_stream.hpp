#pragma once

#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "client/transport/grpc_connection.hpp"
#include "client/transport/wire.hpp"

namespace kcache::core {

// Keeps the buffer of a result's files for those of the next, unless it is large. malloc() would often give
// it back to the kernel, and its page faults would then take twice as long as the rest of the hit.
void reuse_for_files(std::string buffer);

// An ItemStream presents a Cache.Session call as a stream of whole items. It packs small items into one
// message, splits large ones into chunks, and joins the chunks that it receives. A result comes with its
// files.
//
// A CacheClient owns one for each daemon that it is connected to. The stream works on the calling thread, is
// not thread-safe, and cannot be used after an error.
class ItemStream {
 public:
  static Result<std::unique_ptr<ItemStream>> open(const std::string& socket_path);
  explicit ItemStream(std::unique_ptr<GrpcConnection> connection);

  uint64_t next_id() { return ++last_id_; }

  // Queues an encoded item. It goes out when receive() has to wait.
  void send(uint64_t id, std::string item);

  // Sends as much as the socket takes without blocking.
  Result<> transmit();
  // See GrpcConnection::drain().
  Result<> drain();
  // Returns the next item, which may be a heartbeat. The error is `unreachable`, `cancelled` or a reason to
  // decline.
  Result<ServerItem> receive();

  Error broken(const std::string& how) const { return connection_->broken(how); }
  GrpcConnection& connection() { return *connection_; }

 private:
  void flush();
  Result<> read_message();

  const std::unique_ptr<GrpcConnection> connection_;
  uint64_t last_id_ = 0;
  std::vector<std::string> unsent_;
  size_t unsent_bytes_ = 0;
  std::deque<ServerItem> received_;
  std::unordered_map<uint64_t, Chunk> partial_;
  std::unordered_map<uint64_t, Chunk> files_;
};

}  // namespace kcache::core
