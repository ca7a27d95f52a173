#include "client/cachectl/keep/packer.hpp"

#include <unistd.h>

#include "common/base/units.hpp"

namespace kcache::core {
namespace {

// A pack is stored once it has this much, and a larger file is cut into pieces of this size.
constexpr size_t pack_bytes = 8 * mebibyte;

// Returns less than the buffer's size only at the end of the file.
Result<size_t> fill(std::string& buffer, int descriptor) {
  size_t size = 0;
  while (size < buffer.size()) {
    const ssize_t count = read(descriptor, buffer.data() + size, buffer.size() - size);
    if (count == 0) break;
    if (count < 0) return system_failure("cannot read a file", errno);
    size += static_cast<size_t>(count);
  }
  return size;
}

}  // namespace

Packer::Packer(KeptStore& store, const Listing& listing, const PackSet& lost)
    : store_(store), buffer_(pack_bytes, '\0') {
  for (const auto& [path, file] : listing.files()) {
    for (const PackedPiece& piece : file.pieces) {
      if (!file.was_missed && !lost.contains(piece.pack)) known_.emplace(piece.content, piece);
    }
  }
}

Result<std::vector<PackedPiece>> Packer::add(int descriptor) {
  std::vector<PackedPiece> pieces;
  for (;;) {
    const Result<size_t> size = fill(buffer_, descriptor);
    if (!size) return size.error();
    if (*size == 0) return pieces;
    const std::string_view bytes(buffer_.data(), *size);
    pieces.push_back({content_digest(bytes), {}});
    if (auto added = add_piece(pieces.back().content, bytes); !added) return added.error();
    if (*size < pack_bytes) return pieces;
  }
}

Result<> Packer::add_piece(const Digest& content, std::string_view bytes) {
  if (known_.contains(content)) return {};
  OpenPack own;
  OpenPack& pack = bytes.size() == pack_bytes ? own : open_;
  known_[content] = {content, {}, pack.bytes.size(), bytes.size()};
  pack.bytes += bytes;
  pack.contents.push_back(content);
  return pack.bytes.size() >= pack_bytes ? store_pack(pack) : Result<>();
}

// A pack is named for its content, so ranks that save the same files store them once.
Result<> Packer::store_pack(OpenPack& pack) {
  if (pack.contents.empty()) return {};
  Hasher hasher;
  for (const Digest& content : pack.contents) hasher.field("piece", content);
  const Digest name = hasher.finish();
  if (auto stored = store_.put_pack(name, pack.bytes); !stored) return stored;
  for (const Digest& content : pack.contents) known_.at(content).pack = name;
  pack.bytes.clear();
  pack.contents.clear();
  return {};
}

void Packer::locate(std::vector<PackedPiece>& pieces) const {
  for (PackedPiece& piece : pieces) piece = known_.at(piece.content);
}

}  // namespace kcache::core
