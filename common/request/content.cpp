#include "common/request/content.hpp"

#include "common/base/text.hpp"
#include "kcache/v1/cache.nanopb.h"

namespace kcache::core {

Content Content::of(std::string text) {
  Content content;
  content.size = text.size();
  content.text = std::move(text);
  if (content.is_small()) return content;
  content.known_digest = content_digest(content.text);
  content.may_have_nul = has_nul(content.text);
  return content;
}

void write_content(FieldWriter& out, const Content& content, bool with_contents) {
  if (with_contents || content.is_small()) {
    out.bytes(kcache_v1_Content_data_tag, content.text);
    return;
  }
  out.bytes(kcache_v1_Content_digest_tag, content.digest().view());
  out.number(kcache_v1_Content_size_bytes_tag, content.size);
}

Result<Content> read_content(std::string_view message) {
  const FieldReader in(message);
  const std::string_view data = in.bytes(kcache_v1_Content_data_tag);
  if (!data.empty()) return Content::of(std::string(data));
  const uint64_t size = in.number(kcache_v1_Content_size_bytes_tag);
  if (size == 0) return Content::of("");
  const auto digest = Digest::from_bytes(in.bytes(kcache_v1_Content_digest_tag));
  if (!digest) return Error::invalid("the digest of the source is malformed");
  return Content{"", *digest, size};
}

uint64_t add_sizes(uint64_t one, uint64_t other) {
  return other > UINT64_MAX - one ? UINT64_MAX : one + other;
}

}  // namespace kcache::core
