#pragma once

#include <optional>
#include <string>

#include "common/base/digest.hpp"
#include "common/base/result.hpp"

namespace kcache::core {

// Hides the names and encrypts the values that kcache keeps in a RemoteStore, which is not trusted. Two keys
// are derived from the cluster's key with HKDF-SHA256: one for names (HMAC-SHA256), and one for values
// (AES-256-GCM).
//
// The SealedStore owns it. It never changes, so any thread may call it.
class ClusterCipher {
 public:
  // Uses the whole content of the file as the cluster's key.
  static Result<ClusterCipher> open(const std::string& key_file);
  explicit ClusterCipher(std::string_view secret);

  // Every name starts with this prefix, which differs for each key and each format.
  const std::string& prefix() const { return prefix_; }
  std::string name(std::string_view kind, const Digest& of) const;

  // Returns a random nonce, the ciphertext and its tag. unseal() accepts the result only under the same name.
  std::string seal(std::string_view name, std::string_view plain) const;
  std::optional<std::string> unseal(std::string_view name, std::string_view sealed) const;

 private:
  Digest name_key_;
  Digest value_key_;
  std::string prefix_;
};

std::string random_bytes(size_t count);

}  // namespace kcache::core
