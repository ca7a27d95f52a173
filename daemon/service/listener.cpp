#include "daemon/service/listener.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/os/unix_socket.hpp"
#include "daemon/service/peer.hpp"

namespace kcache::core {
namespace {

// This many connections over the limit are accepted, so that the server can refuse them with a message that
// names the limit.
constexpr size_t slack = 32;
constexpr int accept_retry_ms = 50;

ino_t inode_of(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0 || !S_ISSOCK(status.st_mode)) return 0;
  return status.st_ino;
}

}  // namespace

Result<std::unique_ptr<Listener>> Listener::claim(const std::string& path, mode_t mode) {
  if (const auto address = socket_address(path); !address) return address.error();
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  if (!folder.empty()) std::filesystem::create_directories(folder, error);
  if (error) return system_failure("cannot create " + folder.string(), error.value());

  auto lock = FileLock::acquire(socket_lock_path(path));
  if (!lock && lock.error().code != ErrorCode::busy) return lock.error();
  if (!lock || connect_to(path, std::chrono::seconds(1))) {
    return Error{ErrorCode::busy, "another kcached is already serving the socket " + path +
                                      ". Stop it, or choose another --socket"};
  }
  struct stat leftover {};
  if (lstat(path.c_str(), &leftover) == 0) {
    if (!S_ISSOCK(leftover.st_mode)) {
      return Error::invalid(path + " exists and is not a socket. Choose another --socket");
    }
    unlink(path.c_str());
  }
  return std::make_unique<Listener>(path, std::move(*lock), mode);
}

Listener::Listener(Descriptor socket) : path_(address_of(socket.get())), socket_(std::move(socket)) {
  fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
}

Result<> Listener::listen() {
  if (socket_) return {};

  const sockaddr_un address = *socket_address(path_);
  socket_ = Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket_ && bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      chmod(path_.c_str(), mode_) == 0 && ::listen(socket_.get(), SOMAXCONN) == 0) {
    return {};
  }
  const int cause = errno;
  return system_failure("cannot listen on " + path_, cause);
}

void Listener::close() {
  if (socket_ && lock_) unlink(path_.c_str());
  socket_ = Descriptor();
}

Descriptor Listener::accept(uint32_t max_per_user) {
  Descriptor connection(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection) {
    // If the daemon is out of descriptors, the connection stays queued. The pause prevents a busy loop.
    if (errno != EAGAIN && errno != EINTR) poll(nullptr, 0, accept_retry_ms);
    return {};
  }
  ucred process{};
  socklen_t size = sizeof process;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &process, &size) != 0) return {};
  auto& held = held_[process.uid];
  // An earlier connection with the same descriptor number must have been closed.
  std::erase_if(held, [&](const auto& one) { return one.first == connection.get(); });
  if (held.size() >= max_per_user + slack)
    std::erase_if(held, [](const auto& one) { return inode_of(one.first) != one.second; });
  if (held.size() >= max_per_user + slack) return {};
  held.emplace_back(connection.get(), inode_of(connection.get()));
  return connection;
}

}  // namespace kcache::core
