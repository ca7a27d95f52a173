#include "daemon/cluster/tls/tls_context.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"

namespace kcache::core {
namespace {

// The copy of OpenSSL in the wheel and the tarball has a default place for certificates that exists only on
// the machine that built it. So the system's file is looked for here, and not by OpenSSL.
std::string system_certificates() {
  if (std::string named = environment_value("SSL_CERT_FILE"); !named.empty()) return named;
  // These are the places of Debian, Red Hat, SUSE and Alpine, and of the systems that derive from them.
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, F_OK) == 0) return path;
  }
  return "";
}

}  // namespace

// OpenSSL's config file can load code, and the wheel's copy would look for it in a folder of the build
// machine, which anyone might own here.
void TlsContext::start_library() {
  OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr);
}

TlsContext::TlsContext() : context_(SSL_CTX_new(TLS_client_method()), SSL_CTX_free) {}

Result<TlsContext> TlsContext::open(const std::string& ca_file) {
  const std::string path = ca_file.empty() ? system_certificates() : ca_file;
  if (path.empty()) {
    return Error{ErrorCode::not_found,
                 "this system has no root certificates for TLS. Install them, or set cluster-ca"};
  }
  start_library();
  TlsContext tls;
  tls.origin_ = (ca_file.empty() ? "the system's file " : "the cluster-ca file ") + path;
  if (tls.get() == nullptr) return Error{ErrorCode::io, "OpenSSL cannot be started"};
  // The file is read first for the sake of the error, as OpenSSL would not say why it could not open it.
  if (const auto text = read_file(path); !text)
    return Error{text.error().code, "the certificates for TLS are missing: " + text.error().message};
  if (SSL_CTX_load_verify_locations(tls.get(), path.c_str(), nullptr) != 1) {
    ERR_clear_error();
    return Error{ErrorCode::invalid_argument, tls.origin_ + " does not hold certificates in PEM format"};
  }
  SSL_CTX_set_min_proto_version(tls.get(), TLS1_2_VERSION);
  SSL_CTX_set_verify(tls.get(), SSL_VERIFY_PEER, nullptr);
  // A site may trust just the intermediate authority that signs its servers, without the root above that.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(tls.get()), X509_V_FLAG_PARTIAL_CHAIN);
  return tls;
}

}  // namespace kcache::core
