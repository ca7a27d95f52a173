#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <utility>

#include "common/base/result.hpp"

namespace kcache::core {

// Owns a file descriptor and closes it.
//
// The number is never 0, 1 or 2. A program that was started with one of those closed would otherwise print
// into a file or a socket of kcache's.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  explicit operator bool() const { return number_ >= 0; }
  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

struct Pipe {
  Descriptor reading;
  Descriptor writing;
};
Result<Pipe> make_pipe();

// Closes every descriptor of the process that has this number or a higher one. No other thread may be
// running.
void close_descriptors_from(int first);

// These three continue after a signal or a partial transfer. On failure they return false with errno set. It
// is zero if the input ended early.
bool read_exactly(int descriptor, char* into, size_t size);
bool read_to_end(int descriptor, std::string& into);
bool write_all(int descriptor, std::string_view bytes);

// Waits for poll() events, and continues after any signal. Returns the events that occurred, or zero.
short wait_for(int descriptor, short events, std::chrono::milliseconds timeout);

Result<std::string> read_file(const std::string& path);
Result<> write_file(const std::string& path, std::string_view content);
// Adds the bytes to the end of a file that exists already, and ignores any failure. Processes may do so at
// the same time, because the bytes go out in one call of write() unless the disk is full.
void try_append_to_file(const std::string& path, std::string_view bytes);

// Creates a file in the folder. The file has no name, so it disappears when it is closed.
Result<Descriptor> make_unnamed_file(const std::string& folder);

}  // namespace kcache::core
