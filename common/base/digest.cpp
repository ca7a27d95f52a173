#include "common/base/digest.hpp"

#include <nettle/base16.h>

#include "common/base/record.hpp"

namespace kcache::core {

std::optional<Digest> Digest::from_bytes(std::string_view raw) {
  if (raw.size() != size) return std::nullopt;
  Digest digest;
  raw.copy(digest.bytes.data(), size);
  return digest;
}

std::string Digest::hex() const {
  return to_hex(view());
}

Hasher::Hasher() {
  sha256_init(&context_);
}

Hasher& Hasher::field(std::string_view tag, std::string_view value) {
  begin_field(tag, value.size());
  append(value);
  return *this;
}

Hasher& Hasher::field(std::string_view tag, uint64_t value) {
  return field(tag, bytes_of(value));
}

void Hasher::begin_field(std::string_view tag, uint64_t size) {
  const uint64_t tag_size = tag.size();
  append(bytes_of(tag_size));
  append(tag);
  append(bytes_of(size));
}

void Hasher::append(std::string_view piece) {
  sha256_update(&context_, piece.size(), reinterpret_cast<const uint8_t*>(piece.data()));
}

Digest Hasher::finish() {
  Digest digest;
  sha256_digest(&context_, Digest::size, reinterpret_cast<uint8_t*>(digest.bytes.data()));
  return digest;
}

Digest content_digest(std::string_view content) {
  return Hasher().field(content_tag, content).finish();
}

std::string to_hex(std::string_view bytes) {
  std::string text(BASE16_ENCODE_LENGTH(bytes.size()), '\0');
  base16_encode_update(text.data(), bytes.size(), reinterpret_cast<const uint8_t*>(bytes.data()));
  return text;
}

std::optional<std::string> from_hex(std::string_view text) {
  std::string bytes(BASE16_DECODE_LENGTH(text.size()), '\0');
  size_t size = bytes.size();
  base16_decode_ctx context{};
  base16_decode_init(&context);
  const int decoded = base16_decode_update(&context, &size, reinterpret_cast<uint8_t*>(bytes.data()),
                                           text.size(), text.data());
  // nettle skips white space. Comparing the sizes refuses that, and an odd number of digits too.
  if (decoded == 0 || 2 * size != text.size()) return std::nullopt;
  return bytes;
}

}  // namespace kcache::core
