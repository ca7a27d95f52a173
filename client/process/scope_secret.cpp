#include "client/process/scope_secret.hpp"

#include <unistd.h>

#include <filesystem>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/draft_file.hpp"
#include "common/request/build_request.hpp"

namespace kcache::core {
namespace {

// Returns an empty path if the user has no folder for settings.
std::filesystem::path scope_file() {
  std::filesystem::path config = environment_value("XDG_CONFIG_HOME");
  if (!config.is_absolute()) config = std::filesystem::path(environment_value("HOME")) / ".config";
  return config.is_absolute() ? config / "kcache/scope" : "";
}

Result<std::string> secret_in(std::string_view text, const std::string& origin) {
  const std::string_view secret = trimmed(without_byte_order_mark(text));
  if (const auto checked = check_secret(secret, origin); !checked) return checked.error();
  return std::string(secret);
}

}  // namespace

Result<std::string> scope_secret() {
  const std::string variable = environment_value("KCACHE_SCOPE");
  if (!variable.empty()) return secret_in(variable, "KCACHE_SCOPE");
  const std::string path = scope_file();
  // A link to a file that is missing is a secret that cannot be read.
  std::error_code ignored;
  if (!std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) return std::string();
  const auto text = read_file(path);
  if (!text) return text.error();
  return secret_in(*text, path);
}

std::string usable_scope_secret() {
  const auto secret = scope_secret();
  return secret ? *secret : "";
}

Result<std::string> create_scope_secret() {
  const std::filesystem::path path = scope_file();
  if (path.empty()) {
    return Error{ErrorCode::needs_secret,
                 "the daemon wants a secret, and there is nowhere to keep one. Set KCACHE_SCOPE or HOME"};
  }
  const auto failure = [&] {
    const int cause = errno;
    return system_failure("the daemon wants a secret, and " + path.string() + " cannot be made", cause,
                          ErrorCode::needs_secret);
  };
  Digest random;
  if (getentropy(random.bytes.data(), Digest::size) != 0) return failure();
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
  // If another process has made the file meanwhile, its secret counts.
  DraftFile draft(path.string() + ".", 0600);
  const bool is_there = draft && write_all(draft.descriptor(), random.hex() + '\n') &&
                        fsync(draft.descriptor()) == 0 && (draft.create(path) || errno == EEXIST);
  return is_there ? scope_secret() : failure();
}

}  // namespace kcache::core
