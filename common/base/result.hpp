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
  // These five are the reasons to decline a request. The client then compiles in-process.
  unknown_toolkit,
  busy,
  over_limit,
  unsupported,
  needs_secret,
  // These three are failures of the compiler itself.
  compiler_crashed,
  timed_out,
  out_of_memory,
  // These five occur only in the client library.
  cancelled,
  disabled,
  compile_failed,
  no_gpu,
  driver_failed,
};

struct Error {
  static Error invalid(std::string message) { return {ErrorCode::invalid_argument, std::move(message)}; }
  static Error unsupported(std::string message) { return {ErrorCode::unsupported, std::move(message)}; }

  ErrorCode code = ErrorCode::io;
  // This says what failed, on what, and where possible what to do next.
  std::string message;
};

bool is_decline(ErrorCode code);

// Returns the code's name, as it appears in JSON.
std::string_view name_of(ErrorCode code);

// Returns an error whose message is "<what>: <the text for error_number>".
Error system_failure(const std::string& what, int error_number, ErrorCode code = ErrorCode::io);

// Holds either a value or the error that explains why there is none. Test it before using `*`, `->` or
// error().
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
