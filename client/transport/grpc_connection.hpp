#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "client/process/fork_safety.hpp"
#include "common/base/result.hpp"
#include "common/os/descriptor.hpp"

struct nghttp2_session;

namespace kcache::core {

// A daemon that sends nothing for five heartbeats is considered dead. $KCACHE_SILENCE_LIMIT may allow more.
inline constexpr std::chrono::milliseconds silence_limit(2500);

// A GrpcConnection makes gRPC calls over a Unix socket, one call at a time. It is built directly on nghttp2
// because it runs in other people's processes: it starts no thread, raises no SIGPIPE and brings no protobuf
// runtime.
//
// Whoever opens it owns it: an ItemStream, the table of silent daemons, or cachectl. It works on the calling
// thread and is not thread-safe.
class GrpcConnection {
 public:
  static Result<std::unique_ptr<GrpcConnection>> open(const std::string& socket_path);

  GrpcConnection(std::string socket_path, Descriptor socket);
  GrpcConnection(const GrpcConnection&) = delete;
  GrpcConnection& operator=(const GrpcConnection&) = delete;
  ~GrpcConnection();

  // These three functions only queue data, and receive() does the I/O. `method` is a path such as
  // "/kcache.v1.Cache/Session".
  void start_call(std::string_view method);
  void send(std::string_view message);
  void finish_sending();
  // Sends as much as the socket takes now.
  Result<> transmit();
  // Does the same, and then waits until little is left to send. The errors are those of receive().
  Result<> drain();

  // Returns the next message, which stays valid until the next receive(), or nothing if the call has ended
  // successfully. The error is `unreachable` unless the daemon ended the call with a more specific status, or
  // this thread's CancelScope has cancelled the wait.
  Result<std::optional<std::string_view>> receive(std::chrono::milliseconds silence = silence_limit);

  Result<std::string> call(std::string_view method, std::string_view request,
                           std::chrono::milliseconds silence = silence_limit);

  // While receive() waits, it calls `readable` whenever the descriptor is readable. The callback may send
  // messages. A descriptor of -1 ends the watch.
  void watch(int descriptor, std::function<void()> readable) {
    watched_ = descriptor;
    on_watched_ = std::move(readable);
  }

  bool has_socket() const { return socket_.is_still_ours(); }

  // Returns whether the last error arose because the daemon sent nothing in time.
  bool fell_silent() const { return fell_silent_; }

  // Returns an `unreachable` error that reads "kcached at <socket> <how>".
  Error broken(const std::string& how) const;

 private:
  struct Callbacks;

  // Sends queued frames, waits until the socket is ready, and passes what has arrived to nghttp2.
  Result<> exchange(std::chrono::milliseconds silence);
  Error call_error() const;

  const std::string socket_path_;
  UninheritedDescriptor socket_;
  int watched_ = -1;
  std::function<void()> on_watched_;
  bool fell_silent_ = false;
  nghttp2_session* session_ = nullptr;
  // These HTTP/2 frames have yet to be written to the socket.
  std::string unsent_frames_;
  const std::unique_ptr<char[]> read_buffer_;

  int32_t stream_ = 0;
  // These buffers hold gRPC messages, each after its five-byte prefix. The offsets say how much of each
  // buffer has been consumed.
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
