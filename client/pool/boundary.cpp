#include "client/pool/boundary.hpp"

#include <pthread.h>

#include <cstdlib>

namespace kcache::core {
namespace {

thread_local const char* last_error = "";
pthread_key_t message_key;

// The message is kept under a pthread key, because a thread_local string would already be destroyed when a
// static's destructor makes a call that fails.
[[gnu::constructor]] void make_message_key() {
  pthread_key_create(&message_key, [](void* message) {
    last_error = "";
    std::free(message);
  });
}

kcache_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return KCACHE_INVALID_ARGUMENT;
    case ErrorCode::compile_failed: return KCACHE_COMPILE_FAILED;
    case ErrorCode::not_found: return KCACHE_NOT_FOUND;
    case ErrorCode::unreachable: return KCACHE_UNREACHABLE;
    case ErrorCode::compiler_crashed: return KCACHE_COMPILER_CRASHED;
    case ErrorCode::timed_out: return KCACHE_TIMED_OUT;
    case ErrorCode::out_of_memory: return KCACHE_OUT_OF_MEMORY;
    case ErrorCode::cancelled: return KCACHE_CANCELLED;
    case ErrorCode::permission_denied: return KCACHE_DECLINED;
    case ErrorCode::no_gpu: return KCACHE_NO_GPU;
    case ErrorCode::driver_failed: return KCACHE_DRIVER_FAILED;
    default: return is_decline(code) || code == ErrorCode::disabled ? KCACHE_DECLINED : KCACHE_INTERNAL;
  }
}

}  // namespace

kcache_status report(const Error& error) noexcept {
  char* message = strdup(error.message.c_str());
  std::free(pthread_getspecific(message_key));
  pthread_setspecific(message_key, message);
  last_error = message != nullptr ? message : "out of memory";

  return status_of(error.code);
}

kcache_status report_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return KCACHE_OUT_OF_MEMORY;
  } catch (...) {
    last_error = "an internal error of kcache";
    return KCACHE_INTERNAL;
  }
}

}  // namespace kcache::core

const char* kcache_last_error() {
  return kcache::core::last_error;
}

const char* kcache_version() {
  return KCACHE_VERSION;
}
