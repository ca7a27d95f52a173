#include "daemon/compiler/worker_channel.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

namespace kcache::core {

Result<> WorkerChannel::attach(Descriptor socket) {
  const std::lock_guard lock(mutex_);
  socket_ = std::move(socket);
  wake_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_) return system_failure("cannot watch a worker", errno);
  return {};
}

void WorkerChannel::send(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  unsent_ += bytes;
  flush();
  if (!unsent_.empty()) eventfd_write(wake_.get(), 1);
}

void WorkerChannel::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  if (wake_) eventfd_write(wake_.get(), 1);
}

bool WorkerChannel::closed() const {
  const std::lock_guard lock(mutex_);
  return closed_;
}

void WorkerChannel::flush() {
  if (unsent_.empty()) return;
  const ssize_t count =
      ::send(socket_.get(), &unsent_[sent_], unsent_.size() - sent_, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) sent_ += static_cast<size_t>(count);
  // A worker that has gone is noticed by reading, after its last words.
  if (sent_ == unsent_.size() || (count < 0 && errno != EAGAIN && errno != EINTR)) {
    unsent_ = std::string();
    sent_ = 0;
  }
}

bool WorkerChannel::receive(std::chrono::milliseconds timeout) {
  pollfd watched[] = {{socket_.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}};
  {
    const std::lock_guard lock(mutex_);
    if (closed_) return false;
    flush();
    if (!unsent_.empty()) watched[0].events |= POLLOUT;
  }
  poll(watched, 2, static_cast<int>(timeout.count()));
  eventfd_t wakes = 0;
  if (watched[1].revents != 0) eventfd_read(wake_.get(), &wakes);
  if ((watched[0].revents & ~POLLOUT) == 0) return true;

  received_.erase(0, std::exchange(taken_, 0));
  char piece[1 << 16];
  const ssize_t count = recv(socket_.get(), piece, sizeof piece, MSG_DONTWAIT);
  if (count > 0) received_.append(piece, static_cast<size_t>(count));
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

std::optional<FrameHeader> WorkerChannel::next_header() const {
  FrameHeader header;
  if (received_.size() - taken_ < sizeof header) return std::nullopt;
  std::memcpy(&header, &received_[taken_], sizeof header);
  return header;
}

std::optional<std::string_view> WorkerChannel::take_record() {
  const auto header = next_header();
  if (!header || received_.size() - taken_ - sizeof *header < header->size) return std::nullopt;
  const std::string_view record = std::string_view(received_).substr(taken_ + sizeof *header, header->size);
  taken_ += sizeof *header + header->size;
  return record;
}

}  // namespace kcache::core
