#pragma once

#include <unordered_map>

#include "client/cachectl/keep/kept_store.hpp"

namespace kcache::core {

// A Packer reads files, and stores the content that is new in packs. A pack costs one request, also from the
// cluster, however many small files are in it.
class Packer {
 public:
  // The content of the listing's files is not stored again, unless its pack may be lost.
  Packer(KeptStore& store, const Listing& listing, const PackSet& lost);

  // Reads to the end of the file. The pieces have no place until locate() has been called.
  Result<std::vector<PackedPiece>> add(int descriptor);
  // Call this after the last add().
  Result<> finish() { return store_pack(open_); }
  void locate(std::vector<PackedPiece>& pieces) const;

 private:
  struct OpenPack {
    std::string bytes;
    std::vector<Digest> contents;
  };

  Result<> add_piece(const Digest& content, std::string_view bytes);
  Result<> store_pack(OpenPack& pack);

  KeptStore& store_;
  std::unordered_map<Digest, PackedPiece, DigestHash> known_;
  OpenPack open_;
  std::string buffer_;
};

}  // namespace kcache::core
