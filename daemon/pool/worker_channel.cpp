#include "daemon/pool/worker_channel.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>

#include "common/base/units.hpp"

namespace kcache::core {

Result<> WorkerChannel::attach(Descriptor socket) {
  const Lock lock(mutex_);
  socket_ = std::move(socket);
  wake_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!wake_) return system_failure("cannot watch a worker", errno);
  return {};
}

void WorkerChannel::send(std::string bytes) {
  const Lock lock(mutex_);
  if (unsent_.empty()) {
    unsent_.swap(bytes);
  } else {
    unsent_ += bytes;
  }
  flush();
  if (!unsent_.empty()) eventfd_write(wake_.get(), 1);
}

void WorkerChannel::send_later(std::function<std::string()> make_bytes) {
  const Lock lock(mutex_);
  unmade_.push_back(std::move(make_bytes));
  eventfd_write(wake_.get(), 1);
}

void WorkerChannel::send_unmade() {
  std::vector<std::function<std::string()>> unmade;
  {
    const Lock lock(mutex_);
    unmade.swap(unmade_);
  }
  for (const auto& make_bytes : unmade) send(make_bytes());
}

void WorkerChannel::close() {
  const Lock lock(mutex_);
  closed_ = true;
  if (wake_) eventfd_write(wake_.get(), 1);
}

bool WorkerChannel::closed() const {
  const Lock lock(mutex_);
  return closed_;
}

void WorkerChannel::flush() {
  if (unsent_.empty()) return;
  const ssize_t count =
      ::send(socket_.get(), &unsent_[sent_], unsent_.size() - sent_, MSG_DONTWAIT | MSG_NOSIGNAL);
  if (count > 0) sent_ += static_cast<size_t>(count);
  // After an error the unsent bytes are dropped. receive() notices that the worker has gone, once it has read
  // all that the worker sent.
  const bool has_failed = count < 0 && errno != EAGAIN && errno != EINTR;
  if (sent_ == unsent_.size() || has_failed) {
    unsent_ = std::string();
    sent_ = 0;
  }
}

bool WorkerChannel::receive(std::chrono::milliseconds timeout) {
  send_unmade();
  pollfd watched[2] = {};
  {
    const Lock lock(mutex_);
    if (closed_) return false;
    watched[0] = {socket_.get(), POLLIN, 0};
    watched[1] = {wake_.get(), POLLIN, 0};
    flush();
    if (!unsent_.empty()) watched[0].events |= POLLOUT;
  }
  poll(watched, 2, static_cast<int>(timeout.count()));
  eventfd_t wakes = 0;
  if (watched[1].revents != 0) eventfd_read(watched[1].fd, &wakes);
  if ((watched[0].revents & ~POLLOUT) == 0) return true;

  received_.erase(0, taken_);
  taken_ = 0;
  char piece[64 * kibibyte];
  const ssize_t count = recv(watched[0].fd, piece, sizeof piece, MSG_DONTWAIT);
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
