#pragma once

#include <kcache/kcache.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace kcache {

// The C++ interface throws this for every failure that kcache reports. It is a value that owns its texts, and
// any thread may read it.
class Error : public std::runtime_error {
 public:
  Error(kcache_status code, const std::string& message, const std::string& log = {})
      : std::runtime_error(message), code_(code), log_(log) {}

  kcache_status code() const noexcept { return code_; }
  // Returns the compiler's log, which is empty if the compiler did not run.
  std::string log() const { return log_.what(); }

 private:
  kcache_status code_;
  // The log is kept in an exception type, because copying that cannot throw.
  std::runtime_error log_;
};

namespace detail {

[[noreturn]] inline void fail(kcache_status status) {
  throw Error(status, kcache_last_error());
}

inline void check(kcache_status status) {
  if (status != KCACHE_OK) fail(status);
}

// Throws if the text has a NUL byte, because a C string would silently end there.
inline const char* c_string(const std::string& text) {
  if (text.find('\0') != std::string::npos)
    throw Error(KCACHE_INVALID_ARGUMENT, "a name or an option has a NUL byte");
  return text.c_str();
}

// Owns one handle of the C interface, as a member of a public class. `copy` must return a handle that needs
// its own release. Several threads may read a Handle at once, but not while one assigns to it.
template <typename T, void (*release)(T*), T* (*copy)(T*)>
class Handle {
 public:
  explicit Handle(T* owned = nullptr) noexcept : pointer_(owned) {}
  Handle(const Handle& other) : pointer_(other.pointer_ != nullptr ? copy(other.pointer_) : nullptr) {}
  Handle(Handle&& other) noexcept : pointer_(other.take()) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(pointer_, other.pointer_);
    return *this;
  }
  ~Handle() {
    if (pointer_ != nullptr) release(pointer_);
  }

  T* get() const noexcept { return pointer_; }
  T** out() noexcept { return &pointer_; }
  T* take() noexcept { return std::exchange(pointer_, nullptr); }

 private:
  T* pointer_;
};

template <typename T, kcache_status (*copy)(const T*, T**)>
T* clone(T* original) {
  T* made = nullptr;
  check(copy(original, &made));
  return made;
}

}  // namespace detail

}  // namespace kcache
