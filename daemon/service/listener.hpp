#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "common/os/file_lock.hpp"

namespace kcache::core {

// One listening socket of the daemon. Anyone who can reach it may connect. The Daemon owns it, and uses it on
// the main thread only.
class Listener {
 public:
  // Makes sure that no other daemon has the path, and removes a stale socket. It does not listen yet.
  static Result<std::unique_ptr<Listener>> claim(const std::string& path, mode_t mode);

  Listener(std::string path, FileLock lock, mode_t mode)
      : path_(std::move(path)), lock_(std::move(lock)), mode_(mode) {}
  // Takes a socket that systemd has made. Its path is not removed when the daemon exits.
  explicit Listener(Descriptor socket);
  ~Listener() { close(); }

  Result<> listen();
  int descriptor() const { return socket_.get(); }
  const std::string& path() const { return path_; }

  // Removes the socket. The path stays claimed.
  void close();

 private:
  std::string path_;
  std::optional<FileLock> lock_;
  mode_t mode_ = 0;
  Descriptor socket_;
};

}  // namespace kcache::core
