#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/mutex.hpp"
#include "daemon/cluster/tls/tls_context.hpp"

namespace kcache::core {

struct AwsKeys {
  bool operator==(const AwsKeys&) const = default;
  std::string id;
  std::string secret;
  std::string session_token;
};

struct HttpRequest {
  std::string method;
  std::string url;
  // Each is like "name: value".
  std::vector<std::string> headers = {};
  std::optional<std::string_view> body = {};
  // With keys, the request is signed for S3 in this region.
  std::optional<AwsKeys> keys = {};
  std::string region = {};
  bool may_use_proxy = true;
  // No job waits for this one, so it may take several times the time-out.
  bool is_background = false;
};

struct HttpResponse {
  // Returns an empty string if there is no such header. `name` is in lower case.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found != headers.end() ? found->second : "";
  }
  bool is_success() const { return status >= 200 && status < 300; }

  long status = 0;
  std::map<std::string, std::string> headers;
  // This is empty if it was larger than any value of the cluster.
  std::string body;
};

// Makes HTTP requests with libcurl, and keeps their connections for the next ones. It follows no redirection.
// It is thread-safe, and each call blocks.
class HttpClient {
 public:
  // `ca_file` is as for TlsContext::open(). It is read only if an https:// URL needs it.
  HttpClient(std::string ca_file, std::chrono::milliseconds timeout);

  // A request is repeated a few times if its connection breaks, or the server is overloaded. Any bucket has a
  // few slow answers, so one that stalls is repeated once, and gets more time while others are answered. Any
  // error is `unreachable`, and names the server but not the URL.
  Result<HttpResponse> send(const HttpRequest& request);
  void close_idle_connections(TimePoint now);

 private:
  using Handle = std::unique_ptr<void, void (*)(void*)>;
  struct Idle {
    Handle handle;
    TimePoint since;
  };

  enum class Mishap { none, passing, stall };

  Result<std::shared_ptr<const TlsContext>> tls_for(const std::string& url);
  Handle take_handle();
  Result<HttpResponse> send_once(const HttpRequest& request, const TlsContext* tls, bool is_first,
                                 Mishap& mishap);

  const std::string ca_file_;
  const std::chrono::milliseconds timeout_;
  std::atomic<TimePoint> last_answer_ = TimePoint();
  Mutex mutex_;
  std::shared_ptr<const TlsContext> tls_ KCACHE_GUARDED_BY(mutex_);
  // Each handle has its own connection. The last was used last.
  std::vector<Idle> idle_ KCACHE_GUARDED_BY(mutex_);
};

// Escapes all but letters, digits and "-._~", which is the form that S3 signs.
std::string url_escaped(std::string_view text);
// Returns the seconds since 1970 of a date in a header, or -1.
int64_t http_date(const std::string& text);

}  // namespace kcache::core
