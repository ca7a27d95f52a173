#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/fork_safety.hpp"
#include "common/descriptor.hpp"
#include "common/result.hpp"

struct nghttp2_session;

namespace kcache::core {

// How long a daemon may say nothing before it is taken for dead: five missed heartbeats.
inline constexpr std::chrono::milliseconds silence_limit(2500);

// gRPC over a Unix socket, one call at a time. It is written over nghttp2 because it lives in other
// people's processes: it starts no thread, raises no SIGPIPE and brings no protobuf runtime.
// Not thread-safe.
class GrpcConnection {
 public:
  static Result<std::unique_ptr<GrpcConnection>> open(const std::string& socket_path);

  GrpcConnection(std::string socket_path, Descriptor socket);
  GrpcConnection(const GrpcConnection&) = delete;
  GrpcConnection& operator=(const GrpcConnection&) = delete;
  ~GrpcConnection();

  // `method` is like "/kcache.v1.Cache/Session". These three only queue; receive() does the I/O.
  void start_call(std::string_view method);
  void send(std::string_view message);
  void finish_sending();
  // Sends as much as the socket takes now.
  Result<> transmit();

  // The next message, valid until the next receive(), or nothing if the call has ended well. The
  // error is `unreachable` unless the daemon ended the call with a status that says more.
  Result<std::optional<std::string_view>> receive(std::chrono::milliseconds silence = silence_limit);

  Result<std::string> call(std::string_view method, std::string_view request,
                           std::chrono::milliseconds silence = silence_limit);

  // While receive() waits, it calls `readable` whenever the descriptor is. That may send. -1 ends this.
  void watch(int descriptor, std::function<void()> readable) {
    watched_ = descriptor;
    on_watched_ = std::move(readable);
  }

  bool has_socket() const { return socket_.is_still_ours(); }

  // Whether the last error was that the daemon said nothing.
  bool fell_silent() const { return fell_silent_; }

  Error broken(const std::string& how) const;

 private:
  struct Callbacks;

  Result<> exchange(std::chrono::milliseconds silence);
  Error call_error() const;

  const std::string socket_path_;
  UninheritedDescriptor socket_;
  int watched_ = -1;
  std::function<void()> on_watched_;
  bool fell_silent_ = false;
  nghttp2_session* session_ = nullptr;
  // HTTP/2 frames that the socket has yet to take, and room for those that it brings.
  std::string frames_;
  const std::unique_ptr<char[]> arrivals_;

  int32_t stream_ = 0;
  // gRPC messages, each behind its five-byte prefix.
  std::string outgoing_;
  size_t outgoing_taken_ = 0;
  std::string incoming_;
  size_t incoming_taken_ = 0;
  bool sending_finished_ = false;
  bool call_ended_ = false;
  std::string status_;
  std::string status_message_;
};

}  // namespace kcache::core
