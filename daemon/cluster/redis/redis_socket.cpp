#include "daemon/cluster/redis/redis_socket.hpp"

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>

#include "daemon/cluster/tls/tls_context.hpp"

namespace kcache::core {
namespace {

constexpr const char* server_has_closed = "the server has closed the connection";

Error unreachable(std::string message) {
  return {ErrorCode::unreachable, std::move(message)};
}

Error connection_failure(int error_number) {
  return system_failure("the connection failed", error_number, ErrorCode::unreachable);
}

Result<> wait_until_ready(const Descriptor& descriptor, short event, TimePoint deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  if (left.count() <= 0 || wait_for(descriptor.get(), event, left) == 0)
    return unreachable("no answer in time");
  return {};
}

Result<Descriptor> connect_to_number(const RedisNode& node, TimePoint deadline) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (getaddrinfo(node.host.c_str(), node.port.c_str(), &wanted, &found) != 0)
    return unreachable("this is not an address");
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> place(found, freeaddrinfo);

  Descriptor descriptor(socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!descriptor) return connection_failure(errno);
  const int on = 1;
  setsockopt(descriptor.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (connect(descriptor.get(), place->ai_addr, place->ai_addrlen) != 0 && errno != EINPROGRESS)
    return connection_failure(errno);
  if (const auto ready = wait_until_ready(descriptor, POLLOUT, deadline); !ready) return ready.error();
  int failure = 0;
  socklen_t size = sizeof failure;
  if (getsockopt(descriptor.get(), SOL_SOCKET, SO_ERROR, &failure, &size) != 0) failure = errno;
  if (failure != 0) return connection_failure(failure);
  return descriptor;
}

Result<Descriptor> connect_to_host(const RedisNode& node, TimePoint deadline) {
  const auto numbers = node.resolve(deadline);
  if (!numbers) return numbers.error();
  Result<Descriptor> descriptor;
  for (const RedisNode& number : *numbers) {
    descriptor = connect_to_number(number, deadline);
    if (descriptor) break;
  }
  return descriptor;
}

// Returns the reason for the first error that OpenSSL has noted on this thread.
Error tls_failure() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  return unreachable(std::string("TLS failed: ") + (reason != nullptr ? reason : "no reason is known"));
}

void close_tls(SSL* tls) {
  // This sends the closing message if the connection is sound, and does not wait for the server's.
  if (SSL_is_init_finished(tls) == 1) SSL_shutdown(tls);
  SSL_free(tls);
}

bool is_certificate_for(X509* certificate, const std::string& name) {
  if (is_numeric_host(name)) return X509_check_ip_asc(certificate, name.c_str(), 0) == 1;
  // A host name may end in the dot of the DNS root, which certificates leave out.
  const size_t size = name.ends_with('.') ? name.size() - 1 : name.size();
  // To OpenSSL, a leading dot would mean any host in that domain.
  return !name.starts_with('.') &&
         X509_check_host(certificate, name.data(), size, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS, nullptr) == 1;
}

}  // namespace

RedisSocket::RedisSocket(Descriptor descriptor)
    : descriptor_(std::move(descriptor)), tls_(nullptr, close_tls) {}

Result<RedisSocket> RedisSocket::open(const RedisAddress& address, const RedisNode& node,
                                      TimePoint deadline) {
  auto descriptor = connect_to_host(node, deadline);
  if (!descriptor) return descriptor.error();
  RedisSocket socket(std::move(*descriptor));
  if (!address.uses_tls) return socket;
  if (const auto started = socket.start_tls(address, node, deadline); !started) return started.error();
  if (const auto named = socket.check_name(address, node); !named) return named.error();
  return socket;
}

// Repeats a call of OpenSSL until it succeeds. The call stores the number of bytes that it has moved.
template <typename Call>
Result<size_t> RedisSocket::finish_tls_call(Call call, TimePoint deadline) {
  for (;;) {
    ERR_clear_error();
    errno = 0;
    size_t moved = 0;
    const int status = call(&moved);
    if (status == 1) return moved;
    const int error_number = errno;
    const int cause = SSL_get_error(tls_.get(), status);
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE) {
      const auto ready =
          wait_until_ready(descriptor_, cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, deadline);
      if (!ready) return ready.error();
      continue;
    }
    // Nothing more may be sent after a fatal error.
    SSL_set_quiet_shutdown(tls_.get(), 1);
    if (cause == SSL_ERROR_SSL) return tls_failure();
    if (error_number != 0) return connection_failure(error_number);
    return unreachable(server_has_closed);
  }
}

// Repeats a call of send() or recv() until it has moved some bytes.
template <typename Call>
Result<size_t> RedisSocket::finish_plain_call(Call call, short event, TimePoint deadline) {
  for (;;) {
    const ssize_t moved = call();
    if (moved > 0) return static_cast<size_t>(moved);
    if (moved == 0) return unreachable(server_has_closed);
    if (errno != EAGAIN && errno != EINTR) return connection_failure(errno);
    if (const auto ready = wait_until_ready(descriptor_, event, deadline); !ready) return ready.error();
  }
}

Result<> RedisSocket::start_tls(const RedisAddress& address, const RedisNode& node, TimePoint deadline) {
  if (!address.tls) return unreachable("no certificates are trusted");
  tls_.reset(SSL_new(address.tls->get()));
  if (!tls_ || SSL_set_fd(tls_.get(), descriptor_.get()) != 1) return tls_failure();
  // The server is told which name is expected of it (SNI). The standard allows no numeric address there.
  std::string expected = is_numeric_host(node.name) ? address.node.name : node.name;
  if (expected.ends_with('.')) expected.pop_back();
  if (!is_numeric_host(expected) && SSL_set_tlsext_host_name(tls_.get(), expected.c_str()) != 1)
    return tls_failure();

  const auto shaken = finish_tls_call([&](size_t* /*moved*/) { return SSL_connect(tls_.get()); }, deadline);
  if (shaken) return {};
  if (const long verdict = SSL_get_verify_result(tls_.get()); verdict != X509_V_OK) {
    return unreachable(
        "its certificate is not trusted: " + std::string(X509_verify_cert_error_string(verdict)) +
        ". It was checked against " + address.tls->origin());
  }
  // On a plain port, Redis takes the handshake for the start of a command, and waits for the rest.
  const bool has_spoken_tls = SSL_get0_peer_certificate(tls_.get()) != nullptr;
  const char* advice = has_spoken_tls ? "If it wants a client certificate, set tls-auth-clients to no"
                                      : "If this port does not use TLS, write redis:// for rediss://";
  return unreachable("the TLS handshake did not finish (" + shaken.error().message + "). " + advice);
}

// OpenSSL can check only one address during the handshake, so the names are checked after it. Nothing has
// been sent to the server by then.
Result<> RedisSocket::check_name(const RedisAddress& address, const RedisNode& node) const {
  X509* certificate = SSL_get0_peer_certificate(tls_.get());
  if (certificate == nullptr) return unreachable("it has shown no certificate");
  if (is_certificate_for(certificate, node.name) || is_certificate_for(certificate, address.node.name))
    return {};
  std::string names = node.name;
  if (node.name != address.node.name) names += " or " + address.node.name;
  return unreachable("its certificate is not for " + names);
}

Result<> RedisSocket::write(std::string_view bytes, TimePoint deadline) {
  const auto encrypted = [&](size_t* moved) {
    return SSL_write_ex(tls_.get(), bytes.data(), bytes.size(), moved);
  };
  const auto plain = [&] { return send(descriptor_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); };
  while (!bytes.empty()) {
    const auto sent =
        tls_ ? finish_tls_call(encrypted, deadline) : finish_plain_call(plain, POLLOUT, deadline);
    if (!sent) return sent.error();
    bytes.remove_prefix(*sent);
  }
  return {};
}

Result<size_t> RedisSocket::read(std::span<char> into, TimePoint deadline) {
  const auto encrypted = [&](size_t* moved) {
    return SSL_read_ex(tls_.get(), into.data(), into.size(), moved);
  };
  const auto plain = [&] { return recv(descriptor_.get(), into.data(), into.size(), 0); };
  return tls_ ? finish_tls_call(encrypted, deadline) : finish_plain_call(plain, POLLIN, deadline);
}

bool RedisSocket::has_input() const {
  return wait_for(descriptor_.get(), POLLIN, {}) != 0;
}

}  // namespace kcache::core
