#include "common/request/build_request.hpp"

#include <algorithm>

#include "common/base/text.hpp"

namespace kcache::core {
namespace {

constexpr size_t max_tool_bytes = 64;
constexpr size_t max_key_bytes = 512 * kibibyte;
constexpr size_t max_build_name_bytes = kibibyte;
constexpr size_t max_label_bytes = 255;
constexpr size_t max_key_parts = 2048;
constexpr size_t min_secret_bytes = 32;
constexpr size_t max_secret_bytes = 4096;

}  // namespace

Result<std::string> key_of_parts(std::vector<KeyPart>& parts, std::string_view unnamed) {
  const auto refuse = [](std::string why) { return Error::invalid(std::move(why)); };
  if (parts.size() > max_key_parts)
    return refuse("the key has more than " + std::to_string(max_key_parts) + " parts");
  std::ranges::sort(parts, {}, &KeyPart::name);
  if (const auto twice = std::ranges::adjacent_find(parts, {}, &KeyPart::name); twice != parts.end())
    return refuse("the key has the part " + in_quotes(twice->name) + " twice");
  Hasher hasher = begin_key("key of parts");
  hasher.field("unnamed", unnamed);
  for (const KeyPart& part : parts) {
    if (part.name.empty() || part.name.size() > max_label_bytes)
      return refuse("the name of a key's part must have 1 to 255 bytes, unlike " + in_quotes(part.name));
    hasher.field("name", part.name).field("value", part.digest);
  }
  return std::string(hasher.finish().view());
}

Result<> validate(const BuildRequest& request) {
  const auto refuse = [](std::string why) { return Error::invalid(std::move(why)); };
  if (auto named = check_tool_name(request.tool); !named) return named;
  if (request.key.empty()) return refuse("the key is empty");
  if (request.key.size() > max_key_bytes)
    return refuse("the key is longer than " + format_size(max_key_bytes) + ". Give a digest of it");
  if (request.name.size() > max_build_name_bytes)
    return refuse("the name is longer than " + format_size(max_build_name_bytes));
  if (request.likely_probes.packed().size() > max_likely_probe_bytes)
    return refuse("the likely probes have more than " + format_size(max_likely_probe_bytes));
  if (request.label.size() > max_label_bytes || has_nul(request.label))
    return refuse("the label " + in_quotes(request.label) + " has a NUL, or more than 255 bytes");
  using enum BuildRequest::Operation;
  if (!request.label.empty() && request.operation != get && request.operation != put)
    return refuse("only get and put take a label");
  if (request.secret.empty()) return {};
  return check_secret(request.secret, "the request");
}

Result<> check_tool_name(std::string_view tool) {
  if (!tool.empty() && tool.size() <= max_tool_bytes &&
      lower_case(tool).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._+-") == std::string::npos)
    return {};
  return Error::invalid(in_quotes(tool) + " is not a tool's name: that takes 1 to " +
                        std::to_string(max_tool_bytes) + " letters, digits and characters of \"._+-\"");
}

Result<> check_secret(std::string_view secret, const std::string& origin) {
  if (secret.size() >= min_secret_bytes && secret.size() <= max_secret_bytes) return {};
  return Error::invalid("the secret in " + origin + " must have " + std::to_string(min_secret_bytes) +
                        " to " + std::to_string(max_secret_bytes) + " characters");
}

Error too_large_to_supply(uint64_t size, uint64_t limit) {
  return {ErrorCode::over_limit, "the result, of " + format_size(size) + ", is over the daemon's limit of " +
                                     format_size(limit) +
                                     ", which is the lesser of max-result-size and a quarter of max-size"};
}

bool is_comparable(const Observation& seen) {
  if (is_regular(seen.kind)) return has_digest(seen.kind);
  return seen.kind != FileKind::unknown && seen.kind != FileKind::special && seen.kind != FileKind::too_large;
}

Digest scope_of_secret(std::string_view secret) {
  return begin_key("scope").field("secret", secret).finish();
}

Digest scope_of_user(uid_t user) {
  return begin_key("scope").field("user", uint64_t{user}).finish();
}

Digest request_key(const BuildRequest& request, const Digest& scope) {
  return begin_key("supplied request key")
      .field("scope", scope)
      .field("tool", request.tool)
      .field("key", request.key)
      .finish();
}

}  // namespace kcache::core
