#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/descriptor.hpp"
#include "common/file_lock.hpp"

namespace kcache::core {

// The daemon's socket. Anyone who can reach its folder may connect.
class Listener {
 public:
  // Makes sure that no other daemon has the path, and removes a stale socket. Does not listen yet.
  static Result<std::unique_ptr<Listener>> claim(const std::string& path);

  Listener(std::string path, FileLock lock) : path_(std::move(path)), lock_(std::move(lock)) {}
  ~Listener() { close(); }

  Result<> listen();

  // Hands over each connection, non-blocking, until `stop` is readable.
  void accept_until(int stop, const std::function<void(Descriptor)>& serve);

  // Removes the socket. The path stays claimed.
  void close();

 private:
  std::string path_;
  FileLock lock_;
  Descriptor socket_;
};

}  // namespace kcache::core
