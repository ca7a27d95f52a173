#include "daemon/cluster/cluster_cipher.hpp"

#include <nettle/gcm.h>
#include <nettle/hkdf.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <sys/random.h>
#include <unistd.h>

#include <cstdlib>

#include "common/base/units.hpp"
#include "common/files/file_observer.hpp"

namespace kcache::core {
namespace {

// Nodes with different formats share no names, and so never read each other's values.
constexpr std::string_view format = "kcache cluster 1";
constexpr size_t shortest_secret = 32;
constexpr size_t prefix_digits = 8;

const uint8_t* raw(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.data());
}

uint8_t* raw(char* bytes) {
  return reinterpret_cast<uint8_t*>(bytes);
}

Digest derive(std::string_view secret, std::string_view purpose) {
  auto* const update = reinterpret_cast<nettle_hash_update_func*>(hmac_sha256_update);
  auto* const finish = reinterpret_cast<nettle_hash_digest_func*>(hmac_sha256_digest);
  hmac_sha256_ctx mac{};
  Digest key;
  hmac_sha256_set_key(&mac, format.size(), raw(format));
  hkdf_extract(&mac, update, finish, Digest::size, secret.size(), raw(secret), raw(key.bytes.data()));
  hmac_sha256_set_key(&mac, Digest::size, raw(key.view()));
  hkdf_expand(&mac, update, finish, Digest::size, purpose.size(), raw(purpose), Digest::size,
              raw(key.bytes.data()));
  return key;
}

gcm_aes256_ctx begin_cipher(const Digest& key, std::string_view nonce, std::string_view name) {
  gcm_aes256_ctx cipher{};
  gcm_aes256_set_key(&cipher, raw(key.view()));
  gcm_aes256_set_iv(&cipher, nonce.size(), raw(nonce));
  gcm_aes256_update(&cipher, name.size(), raw(name));
  return cipher;
}

}  // namespace

std::string random_bytes(size_t count) {
  std::string bytes(count, '\0');
  // getrandom() cannot fail for so few bytes, and going on without them would repeat a nonce.
  const ssize_t filled = TEMP_FAILURE_RETRY(getrandom(bytes.data(), count, 0));
  if (filled != static_cast<ssize_t>(count)) std::abort();
  return bytes;
}

Result<ClusterCipher> ClusterCipher::open(const std::string& key_file) {
  const FileAnswer file = FileObserver(mebibyte).read(key_file);
  if (const int cause = errno_of_kind(file.kind))
    return system_failure("cannot read the cluster's key " + key_file, cause);
  if (file.content.size() >= shortest_secret) return ClusterCipher(file.content);
  return Error{ErrorCode::invalid_argument,
               "the cluster's key " + key_file +
                   " must be a file of 32 bytes to 1 MiB. Make one with: head -c 32 /dev/urandom"};
}

ClusterCipher::ClusterCipher(std::string_view secret)
    : name_key_(derive(secret, "names")),
      value_key_(derive(secret, "values")),
      prefix_("kcache:" + derive(secret, "prefix").hex().substr(0, prefix_digits) + ":") {}

std::string ClusterCipher::name(std::string_view kind, const Digest& of) const {
  hmac_sha256_ctx mac{};
  Digest name;
  hmac_sha256_set_key(&mac, Digest::size, raw(name_key_.view()));
  hmac_sha256_update(&mac, Digest::size, raw(of.view()));
  hmac_sha256_update(&mac, kind.size(), raw(kind));
  hmac_sha256_digest(&mac, Digest::size, raw(name.bytes.data()));
  return prefix_ + std::string(kind) + ":" + name.hex();
}

std::string ClusterCipher::seal(std::string_view name, std::string_view plain) const {
  std::string sealed = random_bytes(GCM_IV_SIZE);
  gcm_aes256_ctx cipher = begin_cipher(value_key_, sealed, name);
  sealed.resize(GCM_IV_SIZE + plain.size() + GCM_DIGEST_SIZE);
  gcm_aes256_encrypt(&cipher, plain.size(), raw(&sealed[GCM_IV_SIZE]), raw(plain));
  gcm_aes256_digest(&cipher, GCM_DIGEST_SIZE, raw(&sealed[GCM_IV_SIZE + plain.size()]));
  return sealed;
}

std::optional<std::string> ClusterCipher::unseal(std::string_view name, std::string_view sealed) const {
  if (sealed.size() < GCM_IV_SIZE + GCM_DIGEST_SIZE) return std::nullopt;
  gcm_aes256_ctx cipher = begin_cipher(value_key_, sealed.substr(0, GCM_IV_SIZE), name);
  std::string plain(sealed.size() - GCM_IV_SIZE - GCM_DIGEST_SIZE, '\0');
  gcm_aes256_decrypt(&cipher, plain.size(), raw(plain.data()), raw(sealed.substr(GCM_IV_SIZE)));
  uint8_t tag[GCM_DIGEST_SIZE];
  gcm_aes256_digest(&cipher, sizeof tag, tag);
  if (memeql_sec(tag, raw(sealed.substr(GCM_IV_SIZE + plain.size())), sizeof tag) == 0) return std::nullopt;
  return plain;
}

}  // namespace kcache::core
