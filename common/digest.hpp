#pragma once

#include <nettle/sha2.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace kcache::core {

struct Digest {
  static constexpr size_t size = SHA256_DIGEST_SIZE;

  // Nothing unless `raw` has exactly the size of a digest.
  static std::optional<Digest> from_bytes(std::string_view raw);

  std::string_view view() const { return {bytes.data(), size}; }
  std::string hex() const;
  bool operator==(const Digest&) const = default;

  std::array<char, size> bytes{};
};

struct DigestHash {
  size_t operator()(const Digest& digest) const {
    size_t value = 0;
    std::memcpy(&value, digest.bytes.data(), sizeof value);
    return value;
  }
};

// SHA-256 over tagged, length-prefixed fields, so that no two sequences of fields hash the same bytes.
class Hasher {
 public:
  Hasher();

  Hasher& field(std::string_view tag, std::string_view value);
  Hasher& field(std::string_view tag, const Digest& value) { return field(tag, value.view()); }
  Hasher& field(std::string_view tag, uint64_t value);

  // For a value that comes in pieces: the pieces must add up to `size`.
  void begin_field(std::string_view tag, uint64_t size);
  void append(std::string_view piece);

  Digest finish();

 private:
  sha256_ctx context_{};
};

inline constexpr std::string_view content_tag = "content";

// Tagged, so that knowing a file's published SHA-256 does not let anyone pose as having the file.
Digest content_digest(std::string_view content);

std::string to_hex(std::string_view bytes);

// Nothing unless it is pairs of hexadecimal digits.
std::optional<std::string> from_hex(std::string_view text);

}  // namespace kcache::core
