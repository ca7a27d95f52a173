#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <utility>

#include "common/result.hpp"

namespace kcache::core {

// The owner of a file descriptor, which is never 0, 1 or 2. A program that was started with one of those
// closed would otherwise print into a file or a socket of kcache's.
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

// These go on after a signal or a short count. They return false with errno set, which is zero
// if the input ended early.
bool read_exactly(int descriptor, char* into, size_t size);
bool read_to_end(int descriptor, std::string& into);
bool write_all(int descriptor, std::string_view bytes);

// Waits for poll() events through any number of signals. Returns those that came, or zero.
short wait_for(int descriptor, short events, std::chrono::milliseconds timeout);

Result<std::string> read_file(const std::string& path);
Result<> write_file(const std::string& path, std::string_view content);

// A file in the folder that has no name, and so is gone when it is closed.
Result<Descriptor> make_unnamed_file(const std::string& folder);

}  // namespace kcache::core
