#pragma once

#include <memory>
#include <string>

#include "common/base/result.hpp"

struct ssl_ctx_st;

namespace kcache::core {

// Holds what all TLS connections to a back end share: the trusted certificates, and the oldest accepted
// version, which is 1.2. It never changes, so any thread may use it.
class TlsContext {
 public:
  // Trusts the certificates in this PEM file and no others. With an empty path, it trusts the system's.
  static Result<TlsContext> open(const std::string& ca_file);

  // Call this before another library starts OpenSSL.
  static void start_library();

  ssl_ctx_st* get() const { return context_.get(); }
  // Names the trusted certificates, for an error message.
  const std::string& origin() const { return origin_; }

 private:
  TlsContext();

  std::unique_ptr<ssl_ctx_st, void (*)(ssl_ctx_st*)> context_;
  std::string origin_;
};

}  // namespace kcache::core
