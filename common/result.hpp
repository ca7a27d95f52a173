#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace kcache::core {

enum class ErrorCode {
  invalid_argument,
  not_found,
  permission_denied,
  io,
  damaged,
  // No daemon answered, or it went away or broke the protocol.
  unreachable,
  // The reasons to decline. The client compiles in-process.
  unknown_toolkit,
  busy,
  over_limit,
  unsupported,
  // The compiler's own failures.
  compiler_crashed,
  timed_out,
  out_of_memory,
  // In the library only.
  disabled,
  compile_failed,
  no_gpu,
  driver_failed,
};

struct Error {
  ErrorCode code = ErrorCode::io;
  // Says what failed, on what, and where possible what to do next.
  std::string message;
};

bool is_decline(ErrorCode code);

// The code's name, as it appears in JSON.
std::string_view name_of(ErrorCode code);

// "<what>: <the text for error_number>".
Error system_failure(const std::string& what, int error_number, ErrorCode code = ErrorCode::io);

// A value or the reason that there is none.
template <typename T = std::monostate>
class [[nodiscard]] Result {
 public:
  Result() = default;
  Result(T value) : state_(std::move(value)) {}
  Result(Error error) : state_(std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }
  T& operator*() { return std::get<0>(state_); }
  const T& operator*() const { return std::get<0>(state_); }
  T* operator->() { return &**this; }
  const T* operator->() const { return &**this; }
  const Error& error() const { return std::get<1>(state_); }

 private:
  std::variant<T, Error> state_;
};

}  // namespace kcache::core
