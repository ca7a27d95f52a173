#pragma once

#include <optional>
#include <string>

#include "common/digest.hpp"
#include "common/result.hpp"

namespace kcache::core {

// Redis is not trusted, so all that it holds goes through here. Two keys are derived from the
// cluster's key with HKDF-SHA256: one for names (HMAC-SHA256), one for values (AES-256-GCM). Thread-safe.
class Vault {
 public:
  // From the whole content of the file.
  static Result<Vault> open(const std::string& key_file);
  explicit Vault(std::string_view secret);

  // Every name starts with this, which differs for each key and each format.
  const std::string& prefix() const { return prefix_; }
  std::string name(std::string_view kind, const Digest& of) const;

  // A random nonce, the ciphertext and its tag. It opens under this name only.
  std::string seal(std::string_view name, std::string_view plain) const;
  std::optional<std::string> unseal(std::string_view name, std::string_view sealed) const;

 private:
  Digest name_key_;
  Digest value_key_;
  std::string prefix_;
};

std::string random_bytes(size_t count);

}  // namespace kcache::core
