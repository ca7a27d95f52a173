#include "daemon/cluster/s3/s3_store.hpp"

#include <algorithm>

#include "common/os/separated_list.hpp"
#include "daemon/cluster/s3/aws_profile.hpp"
#include "daemon/cluster/s3/aws_xml.hpp"

namespace kcache::core {
namespace {

constexpr long forbidden = 403;
constexpr long not_found = 404;
constexpr long conflict = 409;
constexpr long precondition_failed = 412;
constexpr long empty_object = 416;
constexpr long too_many_requests = 429;
constexpr long not_implemented = 501;
constexpr long storage_full = 507;

// Without the second, S3 refuses to say that an object is missing.
constexpr std::string_view to_read = "s3:GetObject and s3:ListBucket";
constexpr std::string_view to_write = "s3:PutObject";
constexpr std::string_view to_remove = "s3:DeleteObject";
constexpr std::chrono::minutes longest_listing(20);
// What a read has shown counts for this long, and for this many objects.
constexpr std::chrono::minutes reading_life(1);
constexpr size_t max_remembered_reads = 16'384;

std::chrono::seconds age_of(const HttpResponse& object) {
  return std::chrono::seconds(http_date(object.header("date")) - http_date(object.header("last-modified")));
}

bool has_only(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(text, [&](char letter) {
    return is_letter_or_digit(letter) || others.find(letter) != std::string_view::npos;
  });
}

bool refuses_keys(const HttpResponse& response) {
  if (response.is_success()) return false;
  const std::string code = element_of(response.body, "Code");
  return response.status == 401 || code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" ||
         code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired" ||
         code == "InvalidTokenId";
}

// No error repeats the URL, which may have a password in it.
Result<S3Store::Address> parse_address(const std::string& url) {
  const std::string path = url.substr(std::string_view("s3://").size());
  S3Store::Address address;
  address.bucket = path.substr(0, path.find('/'));
  if (!has_only(address.bucket, "-._") || !is_letter_or_digit(address.bucket.front()))
    return Error::invalid(
        "cluster must be like s3://BUCKET/PREFIX. The server goes in AWS_ENDPOINT_URL, and no URL takes "
        "keys");
  for (const std::string& piece : pieces_of(path.substr(address.bucket.size()), "/")) {
    if (piece == "." || piece == "..")
      return Error::invalid("the prefix in cluster must not have \".\" or \"..\" in it");
    address.prefix += url_escaped(piece) + "/";
  }
  const AwsProfile profile;
  address.region = profile.region();
  if (!has_only(address.region, "-_"))
    return Error::invalid(in_quotes(address.region) + " is not a region. Check AWS_REGION");
  const std::string endpoint = profile.endpoint("S3");
  if (!endpoint.empty()) {
    const bool has_scheme = endpoint.starts_with("http://") || endpoint.starts_with("https://");
    if (!has_scheme || endpoint.find_first_of("@?# ") != std::string::npos)
      return Error::invalid("AWS_ENDPOINT_URL must be like https://HOST or http://HOST:PORT");
    address.bucket_url = endpoint + "/" + address.bucket;
  } else if (has_only(address.bucket, "-")) {
    address.bucket_url = "https://" + address.bucket + ".s3." + aws_domain(address.region);
  } else {
    // AWS's certificate does not cover a host name with further dots.
    address.bucket_url = "https://s3." + aws_domain(address.region) + "/" + address.bucket;
  }
  return address;
}

}  // namespace

Result<std::unique_ptr<RemoteStore>> S3Store::open(const Settings& settings) {
  auto address = parse_address(settings.cluster);
  if (!address) return address.error();
  if (!settings.cluster_ca.empty()) {
    if (const auto tls = TlsContext::open(settings.cluster_ca); !tls) return tls.error();
  }
  return {std::make_unique<S3Store>(std::move(*address), settings)};
}

S3Store::S3Store(Address address, const Settings& settings)
    : address_(std::move(address)),
      refresh_period_(refresh_period(settings)),
      http_(settings.cluster_ca.empty() ? environment_value("AWS_CA_BUNDLE") : settings.cluster_ca,
            settings.cluster_timeout) {}

std::string S3Store::key_of(const std::string& name) const {
  std::string path = name;
  std::ranges::replace(path, ':', '/');
  return address_.prefix + path;
}

// A request with a body writes it, and any other reads.
HttpRequest S3Store::request_for(const std::string& name, std::optional<std::string_view> body) const {
  HttpRequest request{
      .method = body ? "PUT" : "GET", .url = address_.bucket_url + "/" + key_of(name), .body = body};
  if (body) request.headers.emplace_back("content-type: application/octet-stream");
  request.is_background = body.has_value();
  return request;
}

Result<HttpResponse> S3Store::call(HttpRequest request, std::string_view permission,
                                   std::initializer_list<long> expected) {
  request.region = address_.region;
  Result<HttpResponse> response;
  // Keys that are refused are read again, and tried once more if that has given others.
  for (int tries = 0; tries < 2; ++tries) {
    const auto keys = credentials_.get();
    if (!keys) return keys.error();
    if (std::exchange(request.keys, *keys) == *keys) break;
    response = http_.send(request);
    if (!response) return response;
    if (!refuses_keys(*response)) break;
    credentials_.note_refused(*keys);
  }
  if (response->is_success()) return response;
  const bool lacks_bucket = element_of(response->body, "Code") == "NoSuchBucket";
  if (!lacks_bucket && std::ranges::count(expected, response->status) > 0) return response;
  return failure(*response, permission);
}

Error S3Store::failure(const HttpResponse& response, std::string_view permission) const {
  const std::string said =
      "the bucket " + address_.bucket + " answers " + status_text(response.status, response.body);
  const std::string code = element_of(response.body, "Code");
  const auto unusable = [&](const std::string& advice) {
    return Error{ErrorCode::unreachable, said + ". " + advice};
  };
  std::string region = response.header("x-amz-bucket-region");
  if (region.empty()) region = element_of(response.body, "Region");
  if (has_only(region, "-") && region != address_.region) return unusable("Set AWS_REGION to " + region);
  if (refuses_keys(response)) return unusable("The credentials are wrong, or have expired");
  if (code == "RequestTimeTooSkewed") return unusable("Set this machine's clock");
  if (code == "NoSuchBucket") return unusable("Create it, or check its name and AWS_ENDPOINT_URL");
  if (response.status / 100 == 3) return unusable("Check AWS_REGION and AWS_ENDPOINT_URL");
  if (response.status == storage_full || contains(code, "Quota"))
    return {ErrorCode::io, said + ". It is full"};
  if (response.status == too_many_requests || response.status / 100 == 5)
    return unusable("It is overloaded or failing");
  if (response.status != forbidden) return {ErrorCode::io, said};
  return {ErrorCode::io, said + ". Allow " + std::string(permission)};
}

void S3Store::note_new(const std::string& name) {
  const Lock lock(mutex_);
  if (read_as_new_.size() == max_remembered_reads) read_as_new_.clear();
  read_as_new_[name] = std::chrono::steady_clock::now();
}

bool S3Store::take_new(const std::string& name) {
  const Lock lock(mutex_);
  const auto seen = read_as_new_.extract(name);
  return seen && std::chrono::steady_clock::now() - seen.mapped() < reading_life;
}

Result<std::optional<ObjectStore::Object>> S3Store::read(const std::string& name) {
  auto response = call(request_for(name, std::nullopt), to_read, {not_found});
  if (!response) return response.error();
  if (!response->is_success()) return std::optional<Object>();
  if (age_of(*response) < refresh_period_) note_new(name);
  return std::optional<Object>({std::move(response->body), response->header("etag")});
}

Result<> S3Store::put(const std::string& name, std::string_view sealed) {
  if (const auto response = call(request_for(name, sealed), to_write); !response) return response.error();
  return {};
}

// The answer to HEAD would have no body, and so could not say why it is a refusal.
Result<bool> S3Store::look_for(const std::string& name, bool is_used) {
  if (take_new(name) && is_used) return true;
  HttpRequest look = request_for(name, std::nullopt);
  look.is_background = is_used;
  look.headers.emplace_back("range: bytes=0-0");
  const auto found = call(look, to_read, {not_found, empty_object});
  if (!found) return found.error();
  if (!found->is_success() || !is_used || age_of(*found) < refresh_period_) return found->is_success();

  HttpRequest copy = request_for(name, "");
  copy.headers.push_back("x-amz-copy-source: /" + address_.bucket + "/" + key_of(name));
  copy.headers.emplace_back("x-amz-metadata-directive: REPLACE");
  const auto copied = call(copy, to_write, {not_found, not_implemented});
  if (!copied) return copied.error();
  // A copy can fail after its status has been sent. The object is then written anew, as a missing one is.
  return copied->is_success() && element_of(copied->body, "Code").empty();
}

Result<bool> S3Store::erase(const std::string& name) {
  auto was_there = look_for(name, /*is_used=*/false);
  if (!was_there) return was_there;
  HttpRequest request = request_for(name, std::nullopt);
  request.method = "DELETE";
  if (const auto response = call(request, to_remove, {not_found}); !response) return response.error();
  return was_there;
}

Result<bool> S3Store::swap(const std::string& name, const Version& version,
                           const std::optional<std::string>& bytes, bool is_awaited) {
  std::atomic<bool>& has_conditions = bytes ? has_conditional_put_ : has_conditional_delete_;
  const bool is_conditional = has_conditions;
  HttpRequest request = request_for(name, bytes);
  if (!bytes) request.method = "DELETE";
  request.is_background = !bytes || !is_awaited;
  if (is_conditional) request.headers.push_back(version ? "if-match: " + *version : "if-none-match: *");
  const auto response = call(request, bytes ? to_write : to_remove,
                             {not_found, conflict, precondition_failed, not_implemented});
  if (!response) return response.error();
  if (response->status != not_implemented) return response->is_success();
  if (!is_conditional) return failure(*response, to_write);
  has_conditions = false;
  return swap(name, version, bytes, is_awaited);
}

// A bucket that refuses to say that the object is missing has answered, and may well serve others.
Result<> S3Store::probe(const std::string& name, bool /*with_write*/) {
  const auto object = read(name);
  if (!object && object.error().code != ErrorCode::io) return object.error();
  return {};
}

Result<> S3Store::list(const std::string& prefix, const std::function<Result<>(const Names&)>& visit) {
  const auto in_query = [&](const std::string& name) {
    std::string escaped;
    for (const char letter : key_of(name)) escaped += letter == '/' ? "%2F" : std::string(1, letter);
    return escaped;
  };
  const std::string path = key_of(prefix).substr(address_.prefix.size());
  const auto deadline = std::chrono::steady_clock::now() + longest_listing;
  std::string after;
  while (std::chrono::steady_clock::now() < deadline) {
    // libcurl 7.88 signs a query as it stands, so its fields are in order.
    const std::string query = "?list-type=2&prefix=" + in_query(prefix) + after;
    const auto page = call({.method = "GET", .url = address_.bucket_url + "/" + query}, "s3:ListBucket");
    if (!page) return page.error();
    Names names;
    for (const std::string& key : elements_of(page->body, "Key")) {
      std::string name = key.substr(std::min(key.rfind(path), key.size()));
      std::ranges::replace(name, '/', ':');
      if (has_only(name, ":")) names.push_back(std::move(name));
    }
    if (auto visited = visit(names); !visited) return visited;
    if (element_of(page->body, "IsTruncated") != "true" || names.empty()) return {};
    after = "&start-after=" + in_query(names.back());
  }
  return Error{ErrorCode::io, "the objects of " + address_.bucket + " were not done in time. Purge again"};
}

}  // namespace kcache::core
