#include "daemon/cluster/s3/aws_credentials.hpp"

#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <ctime>

#include "common/base/units.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/spawn.hpp"
#include "daemon/cluster/s3/aws_profile.hpp"
#include "daemon/cluster/s3/aws_xml.hpp"

namespace kcache::core {
namespace {

using std::chrono::system_clock;

// Keys are read again this long before they expire, or halfway there if that is later.
constexpr std::chrono::minutes early_renewal(5);
// Keys that do not say when they expire may still be replaced.
constexpr std::chrono::minutes life_without_expiry(20);
constexpr std::chrono::seconds pause_after_failure(1);
constexpr std::chrono::seconds process_timeout(15);

struct Issued {
  AwsKeys keys;
  // This is like "2030-01-31T12:00:00Z", or empty.
  std::string expiration = {};
};

Error no_keys(const std::string& why) {
  return {ErrorCode::unreachable, "no credentials for S3: " + why};
}

std::optional<system_clock::time_point> time_in(const std::string& text) {
  tm parts{};
  const char* rest = strptime(text.c_str(), "%Y-%m-%dT%H:%M:%S", &parts);
  if (rest == nullptr) return std::nullopt;
  tm zone{};
  strptime(rest + std::strspn(rest, ".0123456789"), "%z", &zone);
  // The clock cannot hold a date that is centuries away.
  constexpr time_t latest = time_t{1} << 32;
  return system_clock::from_time_t(std::clamp<time_t>(timegm(&parts) - zone.tm_gmtoff, 0, latest));
}

Result<Issued> checked(Issued issued, const std::string& source) {
  const auto& [id, secret, token] = issued.keys;
  if (id.empty() || secret.empty())
    return no_keys(source + " does not give both an access key and its secret");
  // They go into headers, where a line break would start another.
  if (const std::string all = id + secret + token; printable(all) != all)
    return no_keys(source + " gives a key with a control character in it");
  return issued;
}

Result<Issued> from_json(const std::string& text, const char* token_field, const std::string& source) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  const auto field = [&](const char* name) {
    const auto found = json.find(name);
    return found != json.end() && found->is_string() ? found->get<std::string>() : "";
  };
  return checked({{field("AccessKeyId"), field("SecretAccessKey"), field(token_field)}, field("Expiration")},
                 source);
}

Result<std::string> token_in(const std::string& path) {
  const auto text = read_file(path);
  if (!text) return no_keys(text.error().message);
  return std::string(trimmed(*text));
}

Result<Issued> from_web_identity(HttpClient& http, const AwsProfile& profile, const std::string& token_file) {
  const auto token = token_in(token_file);
  if (!token) return token.error();
  const std::string session = environment_value("AWS_ROLE_SESSION_NAME");
  const std::string form = "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=" +
                           url_escaped(environment_value("AWS_ROLE_ARN")) +
                           "&RoleSessionName=" + url_escaped(session.empty() ? "kcache" : session) +
                           "&WebIdentityToken=" + url_escaped(*token);
  std::string url = profile.endpoint("STS");
  if (url.empty()) url = "https://sts." + aws_domain(profile.region());
  const auto response = http.send({.method = "POST", .url = url + "/", .body = form});
  if (!response) return no_keys(response.error().message);
  const std::string& xml = response->body;
  if (!response->is_success())
    return no_keys("STS answers " + status_text(response->status, xml) +
                   " for the web identity token and AWS_ROLE_ARN");
  return checked(
      {{element_of(xml, "AccessKeyId"), element_of(xml, "SecretAccessKey"), element_of(xml, "SessionToken")},
       element_of(xml, "Expiration")},
      "STS");
}

Result<Issued> from_container(HttpClient& http, const std::string& url) {
  const std::string source = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
  const std::string token_file = environment_value("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
  const Result<std::string> token =
      token_file.empty() ? environment_value("AWS_CONTAINER_AUTHORIZATION_TOKEN") : token_in(token_file);
  if (!token) return token.error();
  if (printable(*token) != *token) return no_keys("the container's token has a control character in it");
  HttpRequest request{.method = "GET", .url = url, .may_use_proxy = false};
  if (!token->empty()) request.headers.push_back("Authorization: " + *token);
  const auto response = http.send(request);
  if (!response) return no_keys(source + ": " + response.error().message);
  if (!response->is_success()) return no_keys(source + " answers " + std::to_string(response->status));
  return from_json(response->body, "Token", source);
}

// Neither the command nor its errors are shown, as both may hold secrets.
Result<Issued> from_process(const std::string& command) {
  auto pipe = make_pipe();
  if (!pipe) return no_keys(pipe.error().message);
  const Descriptor& output = pipe->reading;
  const auto child =
      spawn({"/bin/sh", "-c", command},
            {.descriptors = {{STDOUT_FILENO, Descriptor(std::move(pipe->writing)).get()}}, .is_apart = true});
  if (!child) return no_keys(child.error().message);
  const auto deadline = std::chrono::steady_clock::now() + process_timeout;
  std::string text;
  // The keys count as soon as they are whole, since a helper may leave an agent behind that holds the pipe.
  while (!nlohmann::json::accept(text) && text.size() < mebibyte) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    char piece[16 * kibibyte];
    if (left.count() <= 0 || wait_for(output.get(), POLLIN, left) == 0) break;
    const ssize_t count = TEMP_FAILURE_RETRY(::read(output.get(), piece, sizeof piece));
    if (count <= 0) break;
    text.append(piece, static_cast<size_t>(count));
  }
  int status = 0;
  while (waitpid(*child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) kill(-*child, SIGKILL);
    poll(nullptr, 0, 1);
  }
  if (status != 0)
    return no_keys("the profile's credential_process has failed, or taken over " +
                   format_duration(process_timeout));
  return from_json(text, "SessionToken", "the profile's credential_process");
}

Result<Issued> from_first_source(HttpClient& http) {
  if (const std::string id = environment_value("AWS_ACCESS_KEY_ID"); !id.empty()) {
    return checked({{id, environment_value("AWS_SECRET_ACCESS_KEY"), environment_value("AWS_SESSION_TOKEN")}},
                   "the environment");
  }
  const AwsProfile profile;
  if (const std::string file = environment_value("AWS_WEB_IDENTITY_TOKEN_FILE"); !file.empty())
    return from_web_identity(http, profile, file);
  if (const std::string id = profile.value("aws_access_key_id"); !id.empty()) {
    return checked({{id, profile.value("aws_secret_access_key"), profile.value("aws_session_token")}},
                   "the profile " + profile.name());
  }
  if (const std::string command = profile.value("credential_process"); !command.empty())
    return from_process(command);
  if (const std::string url = environment_value("AWS_CONTAINER_CREDENTIALS_FULL_URI"); !url.empty())
    return from_container(http, url);
  return no_keys(
      "set AWS_ACCESS_KEY_ID, AWS_WEB_IDENTITY_TOKEN_FILE or AWS_CONTAINER_CREDENTIALS_FULL_URI, or give "
      "the profile " +
      profile.name() + " keys or a credential_process");
}

}  // namespace

std::optional<Result<AwsKeys>> AwsCredentials::usable(bool may_be_due) {
  const Lock lock(mutex_);
  const WallTime now = system_clock::now();
  // While one thread reads new keys, the others go on with the old ones.
  if (now < read_again_at_ || (may_be_due && is_reading_ && now < expires_at_)) return keys_;
  if (!may_be_due) is_reading_ = true;
  return std::nullopt;
}

Result<AwsKeys> AwsCredentials::get() {
  if (auto keys = usable(/*may_be_due=*/true)) return *keys;
  const Lock reading(reading_mutex_);
  if (auto keys = usable(/*may_be_due=*/false)) return *keys;
  const Result<Issued> issued = from_first_source(http_);

  const Lock lock(mutex_);
  const WallTime now = system_clock::now();
  const bool was_refused = std::exchange(was_refused_, false);
  is_reading_ = false;
  read_again_at_ = now + pause_after_failure;
  if (!issued) {
    if (now >= expires_at_) keys_ = issued.error();
    return keys_;
  }
  trusted_until_ = was_refused && keys_ && *keys_ == issued->keys ? read_again_at_ : now;
  keys_ = issued->keys;
  expires_at_ = time_in(issued->expiration).value_or(now + life_without_expiry);
  const auto margin = std::min<system_clock::duration>(early_renewal, (expires_at_ - now) / 2);
  read_again_at_ = std::max(read_again_at_, expires_at_ - margin);
  return keys_;
}

void AwsCredentials::note_refused(const AwsKeys& keys) {
  const Lock lock(mutex_);
  if (!keys_ || *keys_ != keys || system_clock::now() < trusted_until_) return;
  was_refused_ = true;
  read_again_at_ = expires_at_ = {};
}

}  // namespace kcache::core
