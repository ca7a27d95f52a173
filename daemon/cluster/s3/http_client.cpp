#include "daemon/cluster/s3/http_client.hpp"

#include <curl/curl.h>
#include <openssl/ssl.h>

#include <random>
#include <thread>

#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "daemon/cluster/remote_store.hpp"

namespace kcache::core {
namespace {

using std::chrono::steady_clock;

constexpr int max_sends = 5;
// A request gets so many time-outs while the server answers others, or if it is in the background.
constexpr int timeouts_if_answering = 2;
constexpr int timeouts_in_background = 5;
constexpr std::chrono::milliseconds first_back_off(50);
constexpr std::chrono::seconds longest_idle(30);
// A transfer that keeps moving may be this slow, since many share the node's link.
constexpr std::chrono::microseconds longest_time_per_byte(4);
// What has been sent may still lie in buffers, and the server has to store it.
constexpr int64_t bytes_stored_per_microsecond = 4;

struct Transfer {
  std::chrono::milliseconds timeout;
  bool is_background = false;
  bool is_first = false;
  const std::atomic<TimePoint>& last_answer;
  TimePoint start = steady_clock::now();
  TimePoint last_move = start;
  curl_off_t moved = 0;
  bool is_too_large = false;
  HttpResponse response = {};
};

size_t on_body(char* bytes, size_t /*one*/, size_t count, void* argument) {
  Transfer& transfer = *static_cast<Transfer*>(argument);
  transfer.is_too_large = transfer.response.body.size() + count > RemoteStore::largest_value;
  if (transfer.is_too_large) return 0;
  transfer.response.body.append(bytes, count);
  return count;
}

int on_progress(void* argument, curl_off_t /*to_receive*/, curl_off_t received, curl_off_t /*to_send*/,
                curl_off_t sent) {
  Transfer& transfer = *static_cast<Transfer*>(argument);
  const TimePoint now = steady_clock::now();
  if (std::exchange(transfer.moved, received + sent) != received + sent) transfer.last_move = now;
  Duration limit = transfer.timeout;
  if (transfer.is_background) {
    limit *= timeouts_in_background;
  } else if (now - transfer.last_answer.load() < limit) {
    limit *= timeouts_if_answering;
  } else if (transfer.is_first) {
    // It is sent again, on a new connection.
    limit /= 2;
  }
  const bool has_stalled =
      now - transfer.last_move > limit + std::chrono::microseconds(sent / bytes_stored_per_microsecond);
  const bool is_too_slow = now - transfer.start > limit + transfer.moved * longest_time_per_byte;
  return has_stalled || is_too_slow ? 1 : 0;
}

// libcurl would read the certificates again for each connection, which takes longer than the handshake.
CURLcode trust_certificates(CURL* /*handle*/, void* context, void* trusted) {
  X509_STORE* store = SSL_CTX_get_cert_store(static_cast<SSL_CTX*>(trusted));
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(static_cast<SSL_CTX*>(context)), X509_V_FLAG_PARTIAL_CHAIN);
  return SSL_CTX_set1_verify_cert_store(static_cast<SSL_CTX*>(context), store) == 1 ? CURLE_OK
                                                                                    : CURLE_SSL_CERTPROBLEM;
}

std::string sha256_hex(std::string_view bytes) {
  sha256_ctx context{};
  Digest digest;
  sha256_init(&context);
  sha256_update(&context, bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()));
  sha256_digest(&context, Digest::size, reinterpret_cast<uint8_t*>(digest.bytes.data()));
  return digest.hex();
}

// The rest of a URL may hold a secret.
std::string server_of(const std::string& url) {
  const size_t start = url.find("//") + 2;
  const std::string authority = url.substr(start, url.find_first_of("/?", start) - start);
  return authority.substr(authority.rfind('@') + 1);
}

bool is_overloaded(long status) {
  return status == 429 || status == 500 || (status >= 502 && status <= 504);
}

}  // namespace

HttpClient::HttpClient(std::string ca_file, std::chrono::milliseconds timeout)
    : ca_file_(std::move(ca_file)), timeout_(timeout) {
  TlsContext::start_library();
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

Result<std::shared_ptr<const TlsContext>> HttpClient::tls_for(const std::string& url) {
  const Lock lock(mutex_);
  if (!tls_ && lower_case(url).starts_with("https:")) {
    auto opened = TlsContext::open(ca_file_);
    if (!opened) return Error{ErrorCode::unreachable, opened.error().message};
    tls_ = std::make_shared<const TlsContext>(std::move(*opened));
  }
  return tls_;
}

HttpClient::Handle HttpClient::take_handle() {
  const Lock lock(mutex_);
  if (idle_.empty()) return {curl_easy_init(), curl_easy_cleanup};
  Handle handle = std::move(idle_.back().handle);
  idle_.pop_back();
  return handle;
}

void HttpClient::close_idle_connections(TimePoint now) {
  const Lock lock(mutex_);
  std::erase_if(idle_, [&](const Idle& idle) { return now - idle.since > longest_idle; });
}

Result<HttpResponse> HttpClient::send(const HttpRequest& request) {
  thread_local std::minstd_rand random(std::random_device{}());
  const auto tls = tls_for(request.url);
  if (!tls) return tls.error();
  const TimePoint deadline = steady_clock::now() + timeout_;
  for (int sends = 1;; ++sends) {
    Mishap mishap = Mishap::none;
    auto response = send_once(request, tls->get(), /*is_first=*/sends == 1, mishap);
    if (mishap == Mishap::stall && sends == 1 && !request.is_background) continue;
    const auto pause =
        first_back_off * (1 << (sends - 1)) * std::uniform_int_distribution(50, 100)(random) / 100;
    if (mishap != Mishap::passing || sends == max_sends || steady_clock::now() + pause > deadline)
      return response;
    std::this_thread::sleep_for(pause);
  }
}

Result<HttpResponse> HttpClient::send_once(const HttpRequest& request, const TlsContext* tls, bool is_first,
                                           Mishap& mishap) {
  Handle handle = take_handle();
  CURL* const curl = handle.get();
  CURLcode code = curl != nullptr ? CURLE_OK : CURLE_OUT_OF_MEMORY;
  const auto set = [&](CURLoption option, auto value) {
    if (code == CURLE_OK) code = curl_easy_setopt(curl, option, value);
  };
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  const auto add_header = [&](const std::string& line) {
    headers.reset(curl_slist_append(headers.release(), line.c_str()));
  };
  for (const std::string& line : request.headers) add_header(line);
  Transfer transfer{timeout_, request.is_background, is_first, last_answer_};
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_USERAGENT, "kcache/" KCACHE_VERSION);
  set(CURLOPT_NOSIGNAL, 1L);
  // A name lookup that hangs is then left behind.
  set(CURLOPT_QUICK_EXIT, 1L);
  // on_progress() also bounds the time that it takes to connect.
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_XFERINFOFUNCTION, on_progress);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, on_body);
  set(CURLOPT_WRITEDATA, &transfer);
  if (!request.may_use_proxy) set(CURLOPT_PROXY, "");
  if (tls != nullptr) {
    set(CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
    set(CURLOPT_CAINFO, static_cast<char*>(nullptr));
    set(CURLOPT_CAPATH, static_cast<char*>(nullptr));
    set(CURLOPT_SSL_CTX_FUNCTION, trust_certificates);
    set(CURLOPT_SSL_CTX_DATA, tls->get());
  }
  if (request.body) {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
    set(CURLOPT_POSTFIELDS, request.body->empty() ? "" : request.body->data());
  }
  if (request.keys) {
    set(CURLOPT_AWS_SIGV4, ("aws:amz:" + request.region + ":s3").c_str());
    set(CURLOPT_USERNAME, request.keys->id.c_str());
    set(CURLOPT_PASSWORD, request.keys->secret.c_str());
    // libcurl 7.88 does not add this itself.
    add_header("x-amz-content-sha256: " + sha256_hex(request.body.value_or("")));
    if (!request.keys->session_token.empty())
      add_header("x-amz-security-token: " + request.keys->session_token);
  }
  set(CURLOPT_HTTPHEADER, headers.get());
  if (code == CURLE_OK) code = curl_easy_perform(curl);

  if (code != CURLE_OK && !transfer.is_too_large) {
    if (code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
        code == CURLE_GOT_NOTHING)
      mishap = Mishap::passing;
    if (code == CURLE_ABORTED_BY_CALLBACK) mishap = Mishap::stall;
    std::string cause = curl_easy_strerror(code);
    if (code == CURLE_ABORTED_BY_CALLBACK) cause = "no answer within " + format_duration(timeout_);
    if (code == CURLE_PEER_FAILED_VERIFICATION && tls != nullptr)
      cause = "its certificate is for another host, or is not signed by one in " + tls->origin();
    return Error{ErrorCode::unreachable, server_of(request.url) + ": " + cause};
  }
  HttpResponse& response = transfer.response;
  if (transfer.is_too_large) response.body.clear();
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr;)
    response.headers[lower_case(header->name)] = header->value;
  last_answer_ = steady_clock::now();
  if (is_overloaded(response.status)) mishap = Mishap::passing;
  curl_easy_reset(curl);
  const Lock lock(mutex_);
  idle_.push_back({std::move(handle), steady_clock::now()});
  return std::move(response);
}

std::string url_escaped(std::string_view text) {
  if (text.empty()) return "";
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

int64_t http_date(const std::string& text) {
  return curl_getdate(text.c_str(), nullptr);
}

}  // namespace kcache::core
