#pragma once

#include <unordered_set>

#include "client/cachectl/keep/listing.hpp"
#include "client/core/cache_client.hpp"

namespace kcache::core {

// Runs share a kept folder if all of this is equal, and their scope and kind of processor too.
struct FolderKey {
  std::string folder;
  std::string gpu;
  std::string driver;
  // This is the user's --keep-key.
  std::string text;
};

using PackSet = std::unordered_set<Digest, DigestHash>;

// Owns the answer in which a pack or a listing has come, so that the bytes need not be copied out of it.
class Pack {
 public:
  Pack() = default;
  static Result<Pack> in(Compiled answer);
  std::string_view bytes() const { return bytes_; }

 private:
  std::shared_ptr<const Compiled> answer_;
  std::string_view bytes_;
};

// Stores listings and packs as supplied results, so scopes, quotas, bundles and the cluster apply to them.
// One thread uses it at a time.
class KeptStore {
 public:
  KeptStore();

  // Returns what all runs have stored, merged.
  Result<Listing> get_listing(const FolderKey& key);
  Result<> put_listing(const FolderKey& key, const std::string& label, const Listing& listing);

  // The error is `not_found` if the pack has been evicted, or if the cluster does not give it now.
  Result<Pack> get_pack(const Digest& name);
  Result<> put_pack(const Digest& name, std::string_view bytes);

 private:
  Result<Compiled> call(BuildRequest request, const Supply* supply = nullptr);
  Result<Pack> get(BuildRequest request);
  Result<> put(BuildRequest request, std::string_view bytes);

  CacheClient client_;
};

}  // namespace kcache::core
