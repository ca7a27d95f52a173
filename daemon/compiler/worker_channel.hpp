#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "common/descriptor.hpp"
#include "daemon/worker/messages.hpp"

namespace kcache::core {

// The daemon's end of a worker's socket. One thread receives. Any thread may send or close, and
// neither blocks.
class WorkerChannel {
 public:
  Result<> attach(Descriptor socket);

  // What does not fit into the socket is sent by receive().
  void send(std::string_view bytes);

  // Makes receive() report the end, also if the socket is attached later.
  void close();
  bool closed() const;

  // Waits a while for bytes from the worker. False once there will be no more.
  bool receive(std::chrono::milliseconds timeout);

  // The header of the next frame, which may not have arrived whole.
  std::optional<FrameHeader> next_header() const;

  // Takes the next frame's record if it is whole. The view lasts until the next receive().
  std::optional<std::string_view> take_record();

 private:
  void flush();

  mutable std::mutex mutex_;
  Descriptor socket_;
  Descriptor wake_;
  bool closed_ = false;
  std::string unsent_;
  size_t sent_ = 0;

  std::string received_;
  size_t taken_ = 0;
};

}  // namespace kcache::core
