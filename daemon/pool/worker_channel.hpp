#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/mutex.hpp"
#include "common/os/descriptor.hpp"
#include "common/tools/worker_messages.hpp"

namespace kcache::core {

// The daemon's end of a worker's socket. A Job owns it, and only the thread that runs the job attaches and
// receives. Any thread may call send() or close(), and neither blocks.
class WorkerChannel {
 public:
  Result<> attach(Descriptor socket);

  // What does not fit into the socket is sent by receive().
  void send(std::string bytes);
  // The next receive() calls `make_bytes`, and sends what it returns. That spares the calling thread the
  // work.
  void send_later(std::function<std::string()> make_bytes);

  // Makes receive() report the end, also if the socket is attached later.
  void close();
  bool closed() const;

  // Waits up to `timeout` for bytes from the worker. Returns false once there will be no more.
  bool receive(std::chrono::milliseconds timeout);

  // Returns the header of the next frame, even if the frame's record has not arrived whole.
  std::optional<FrameHeader> next_header() const;

  // Takes the next frame's record if it is whole. The view lasts until the next receive().
  std::optional<std::string_view> take_record();

 private:
  void send_unmade();
  void flush() KCACHE_REQUIRES(mutex_);

  mutable Mutex mutex_;
  // attach() sets these two once. Writing to `wake_` ends the wait in receive().
  Descriptor socket_ KCACHE_GUARDED_BY(mutex_);
  Descriptor wake_ KCACHE_GUARDED_BY(mutex_);
  bool closed_ KCACHE_GUARDED_BY(mutex_) = false;
  std::vector<std::function<std::string()>> unmade_ KCACHE_GUARDED_BY(mutex_);
  std::string unsent_ KCACHE_GUARDED_BY(mutex_);
  size_t sent_ KCACHE_GUARDED_BY(mutex_) = 0;

  // Only the receiving thread touches these two.
  std::string received_;
  size_t taken_ = 0;
};

}  // namespace kcache::core
