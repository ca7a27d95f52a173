#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/os/descriptor.hpp"
#include "common/os/file_lock.hpp"

namespace kcache::core {

// One listening socket of the daemon. Anyone who can reach it may connect.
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

  // Returns an empty descriptor if no connection was waiting, or if its user has too many, including those
  // that never make a call. Each listener counts for itself, so that root in a container cannot use up the
  // administrator's connections.
  Descriptor accept(uint32_t max_per_user);

  // Removes the socket. The path stays claimed.
  void close();

 private:
  std::string path_;
  std::optional<FileLock> lock_;
  mode_t mode_ = 0;
  Descriptor socket_;
  // gRPC does not report when it closes a connection, so accept() looks for closed ones when a user seems to
  // have too many. Each descriptor is kept with its inode, because descriptor numbers are reused.
  std::unordered_map<uid_t, std::vector<std::pair<int, ino_t>>> held_;
};

}  // namespace kcache::core
