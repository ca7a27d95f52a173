#include "daemon/service/listener.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "common/os/unix_socket.hpp"
#include "daemon/service/peer.hpp"

namespace kcache::core {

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
      return Error{ErrorCode::invalid_argument,
                   path + " exists and is not a socket. Choose another --socket"};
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

}  // namespace kcache::core
