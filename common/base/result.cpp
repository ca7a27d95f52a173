#include "common/base/result.hpp"

#include <sys/resource.h>

#include <system_error>

#include "common/base/units.hpp"

namespace kcache::core {

bool is_decline(ErrorCode code) {
  return code == ErrorCode::unknown_toolkit || code == ErrorCode::busy || code == ErrorCode::over_limit ||
         code == ErrorCode::unsupported || code == ErrorCode::needs_secret;
}

std::string_view name_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return "invalid_argument";
    case ErrorCode::not_found: return "not_found";
    case ErrorCode::permission_denied: return "permission_denied";
    case ErrorCode::io: return "io";
    case ErrorCode::damaged: return "damaged";
    case ErrorCode::unreachable: return "unreachable";
    case ErrorCode::unknown_toolkit: return "unknown_toolkit";
    case ErrorCode::busy: return "busy";
    case ErrorCode::over_limit: return "over_limit";
    case ErrorCode::unsupported: return "unsupported";
    case ErrorCode::needs_secret: return "needs_secret";
    case ErrorCode::compiler_crashed: return "compiler_crashed";
    case ErrorCode::timed_out: return "timed_out";
    case ErrorCode::out_of_memory: return "out_of_memory";
    case ErrorCode::cancelled: return "cancelled";
    case ErrorCode::disabled: return "disabled";
    case ErrorCode::compile_failed: return "compile_failed";
    case ErrorCode::no_gpu: return "no_gpu";
    case ErrorCode::driver_failed: return "driver_failed";
  }
  return "unknown";
}

Error system_failure(const std::string& what, int error_number, ErrorCode code) {
  Error error{code, what + ": " + std::generic_category().message(error_number)};
  if (rlimit size{};
      error_number == EFBIG && getrlimit(RLIMIT_FSIZE, &size) == 0 && size.rlim_cur != RLIM_INFINITY)
    error.message += " (ulimit -f is " + format_size(size.rlim_cur) + ")";
  return error;
}

}  // namespace kcache::core
