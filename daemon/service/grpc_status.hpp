#pragma once

#include <grpcpp/support/status.h>

#include "common/base/result.hpp"
#include "common/base/text.hpp"

namespace kcache::core {

inline grpc::Status status_of(const Error& error) {
  const auto status = [&](grpc::StatusCode code) { return grpc::Status(code, printable(error.message)); };
  switch (error.code) {
    case ErrorCode::invalid_argument: return status(grpc::StatusCode::INVALID_ARGUMENT);
    case ErrorCode::not_found: return status(grpc::StatusCode::NOT_FOUND);
    case ErrorCode::permission_denied: return status(grpc::StatusCode::PERMISSION_DENIED);
    case ErrorCode::over_limit: return status(grpc::StatusCode::RESOURCE_EXHAUSTED);
    case ErrorCode::unreachable: return status(grpc::StatusCode::UNAVAILABLE);
    default: return status(grpc::StatusCode::INTERNAL);
  }
}

// The calls that are still open when the daemon stops end with this status.
inline grpc::Status stopping_status() {
  return status_of({ErrorCode::unreachable, "kcached is stopping"});
}

}  // namespace kcache::core
