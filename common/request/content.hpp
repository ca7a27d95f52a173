#pragma once

#include <optional>
#include <string>

#include "common/base/digest.hpp"
#include "common/base/result.hpp"
#include "common/request/protobuf_fields.hpp"

namespace kcache::core {

// Holds a source, or another input of a tool. A client sends a large one by its digest first, so the daemon
// may know only the digest and the size.
struct Content {
  static constexpr uint64_t max_small_bytes = 2048;

  static Content of(std::string text);

  bool present() const { return text.size() == size; }
  // Sending a small one costs less than being asked for it on a miss, so a client never hashes it.
  bool is_small() const { return present() && size <= max_small_bytes; }
  Digest digest() const { return known_digest ? *known_digest : content_digest(text); }

  std::string text;
  std::optional<Digest> known_digest;
  uint64_t size = 0;
  // of() clears this if it finds none, so that the daemon's event loop need not search a large text.
  bool may_have_nul = true;
};

// These two convert to and from the message Content of cache.proto. If the data is sent, the reader computes
// the digest itself. So a digest without data can find an entry, but can never create one.
void write_content(FieldWriter& out, const Content& content, bool with_contents);
Result<Content> read_content(std::string_view message);

// Adds sizes that a client has claimed. A sum that would overflow is UINT64_MAX.
uint64_t add_sizes(uint64_t one, uint64_t other);

}  // namespace kcache::core
