#pragma once

#include <nettle/sha2.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace kcache::core {

// Holds a SHA-256 digest, such as a key.
struct Digest {
  static constexpr size_t size = SHA256_DIGEST_SIZE;

  // Returns nothing unless `raw` has exactly the size of a digest.
  static std::optional<Digest> from_bytes(std::string_view raw);

  std::string_view view() const { return {bytes.data(), size}; }
  std::string hex() const;
  bool operator==(const Digest&) const = default;

  std::array<char, size> bytes{};
};

// Lets a Digest be the key of an unordered container. A digest is evenly distributed, so its first bytes
// serve as the hash.
struct DigestHash {
  size_t operator()(const Digest& digest) const {
    size_t value = 0;
    std::memcpy(&value, digest.bytes.data(), sizeof value);
    return value;
  }
};

// Computes SHA-256 over tagged, length-prefixed fields, so that no two sequences of fields hash the same
// bytes.
class Hasher {
 public:
  Hasher();

  Hasher& field(std::string_view tag, std::string_view value);
  Hasher& field(std::string_view tag, const Digest& value) { return field(tag, value.view()); }
  Hasher& field(std::string_view tag, uint64_t value);

  // These two add a field whose value comes in pieces. The pieces must add up to `size`.
  void begin_field(std::string_view tag, uint64_t size);
  void append(std::string_view piece);

  Digest finish();

 private:
  sha256_ctx context_{};
};

inline constexpr std::string_view content_tag = "content";

// Returns the digest of a source or a file. The content is hashed with a tag, so that knowing a file's
// published SHA-256 does not let anyone pose as having the file.
Digest content_digest(std::string_view content);

// Returns two lower-case hexadecimal digits for each byte.
std::string to_hex(std::string_view bytes);

// Returns nothing unless the text consists only of pairs of hexadecimal digits, in either case.
std::optional<std::string> from_hex(std::string_view text);

}  // namespace kcache::core
