#include "common/digest.hpp"

#include <charconv>

#include "common/record.hpp"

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
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  text.reserve(2 * bytes.size());
  for (const char byte : bytes) {
    text += digits[static_cast<unsigned char>(byte) >> 4];
    text += digits[static_cast<unsigned char>(byte) & 15];
  }
  return text;
}

std::optional<std::string> from_hex(std::string_view text) {
  std::string bytes;
  for (; text.size() >= 2; text.remove_prefix(2)) {
    unsigned char byte = 0;
    if (std::from_chars(text.data(), text.data() + 2, byte, 16).ptr != text.data() + 2) break;
    bytes += static_cast<char>(byte);
  }
  return text.empty() ? std::optional(bytes) : std::nullopt;
}

}  // namespace kcache::core
